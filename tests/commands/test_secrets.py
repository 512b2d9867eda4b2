"""A secret reaches the benchmark, and no file or report."""

TOKEN, PASSWORD, INLINE = "hf_" + "s3cret" * 6, "pg-s3cret", "wandb-s3cret"


def files_with_a_secret(project):
    files = [file for file in project.folder.glob("results/**/*") if file.is_file()]
    return [file for file in files if b"s3cret" in file.read_bytes()]


def test_no_route_stores_a_secret(project, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    project.write(
        "bad.py",
        """
        import os

        def bench_x():
            raise RuntimeError("h" * 280 + os.environ["HF_TOKEN"])
        """,
    )
    project.write("train.sh", 'echo took $((V * ${#WANDB_API_KEY})) "$WANDB_API_KEY" "$2"')
    command = f"WANDB_API_KEY={INLINE} sh train.sh --api-key {INLINE}2"
    rest = f"benchmarks: [bad.py, {{command: {command}, metric: 'took (\\S+)', unit: ms}}]"
    project.matrix(f"env.V: [1, 2]\nenv.PGPASSWORD: {PASSWORD}", rest)
    report = project.json("bench", "--rounds", 3, code=3)
    assert report["cells"][0]["benchmarks"]["train"]["seconds"] == len(INLINE) / 1000
    project.run("repro", "train", "-o", "results/repro", "--with-my-files")
    assert files_with_a_secret(project) == []


def test_a_secret_among_the_parameters_reaches_the_benchmark_alone(project):
    project.write(
        "keyed.py", "def bench_keyed(api_key):\n assert api_key[:5] == 'wandb'\n return int"
    )
    project.write("train.sh", "echo took ${#2}")
    script = "{command: 'sh train.sh --api-key {k}', params: {k: %s}, metric: 'took (.+)'}"
    function = "{file: keyed.py, params: {api_key: %s}}"
    project.matrix(rest=f"benchmarks: [{script % PASSWORD}, {function % INLINE}]")
    results = project.json("bench", "--rounds", 1)["cells"][0]["benchmarks"]
    assert set(results) == {"train[k=***1]", "keyed[api_key=***2]"}
    assert results["train[k=***1]"]["seconds"] == len(PASSWORD)
    assert files_with_a_secret(project) == []


def test_why_keeps_ordinary_secrets_and_the_users_files_out_of_its_results(project, monkeypatch):
    monkeypatch.setenv("DATABASE", "s3cret-by-no-name")
    project.write(".env", "STORAGE=s3cret-in-a-file")
    project.write("config.yaml", "wandb_api_key: s3cret-config\ndb: postgres://me:s3cret@db/x")
    project.write("best.pt", "s3cret weights")
    project.write(
        "train.py",
        """
        import os, sys
        print(open(".env").read(), open("config.yaml").read(), os.environ["DATABASE"], sys.argv)
        open("best.pt", "w").write("three steps")
        open("best.pt").read()
        print("took", os.environ["V"], "ms")
        """,
    )
    project.matrix(rest="")
    asked = ("why", "env.V=10", "env.V=20", "--metric", "took (.+)", "--rounds", 3)
    command = (
        "--",
        "python",
        "train.py",
        "--db",
        "s3cret-by-no-name",
        "-k",
        "s3cret0123456789abcdef",
    )
    done = project.run(*asked, *command)
    assert "s3cret" not in done.stdout + done.stderr
    (repro,) = project.folder.glob("results/*/repro")
    assert {file.name for file in repro.rglob("*.*")} == {"ISSUE.md", "requirements.txt"}
    assert "matrix why env.V=10 env.V=20 --metric" in (repro / "ISSUE.md").read_text()
    project.run(*asked, "--with-my-files", *command)
    held = {file.name for file in project.folder.glob("results/*/repro/benchmark/*")}
    assert held >= {"train.py", "config.yaml"}
    assert "best.pt" not in held
    assert files_with_a_secret(project) == []
