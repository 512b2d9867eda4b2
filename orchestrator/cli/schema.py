import json


def schema() -> None:
    """Print matrix.yaml's JSON Schema, for an editor."""
    from ..spec.json_schema import json_schema

    print(json.dumps(json_schema(), indent=1))
