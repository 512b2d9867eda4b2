"""torch's source recipe, with real CMake, compilers and ccache, on a small stand-in for torch."""

from ..support.packages import TORCH_COST
from ..support.torch_tree import SCIKIT_BUILD, cost_file, make_torch_tree


def test_both_back_ends_a_flag_and_a_release_beside_its_tag(
    project, index, engine, own_index, make_compiler_base, tmp_path
):
    tree = make_torch_tree(tmp_path)
    later = tree.commit("Change the back end", {**SCIKIT_BUILD, **cost_file(30)})
    index.add_torch("2.7.0+cpu", cost=9)
    project.write(
        "matrix.yaml",
        f"""\
axes:
  base: {make_compiler_base()}
  cuda: cpu
  torch: 2.7.0
  install: [wheel, source]
  build.USE_SLOW_PATH: [unset, 1]
include: [{{install: source, torch: main}}]
sources: {{torch: ../pytorch}}
{TORCH_COST}""",
    )
    cells = project.json("run", "--rounds", 1)["cells"]
    assert [round(c["benchmarks"]["work"]["seconds"] * 1000) for c in cells] == [9, 10, 100, 30]
    assert [c["observed"]["torch"] for c in cells] == ["2.7.0+cpu", "2.7.0", "2.7.0", "2.14.0a0"]
    assert cells[3]["observed"]["commit"] == cells[3]["resolved"]["torch"] == later
    assert "built without MKL" in cells[1]["notes"][0]
    looked = project.run("shell", "torch=main", "--", "sh", "-c", "ls /matrix/work || echo absent")
    assert looked.stdout.strip() == "absent"  # only the wheel left the compile stage


def test_plan_warns_of_a_flag_that_the_commit_never_reads(project, tmp_path):
    make_torch_tree(tmp_path)
    axes = "axes: {torch: 2.7.0, install: source, build.USE_SLOW_PATH: 1, build.USE_SLOWPATH: 1}"
    project.write("matrix.yaml", f"{axes}\nsources: {{torch: ../pytorch}}")
    (warning,) = project.json("plan")["warnings"]
    assert warning.startswith("build.USE_SLOWPATH may do nothing")
