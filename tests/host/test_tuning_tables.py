"""Tuning tables as the builder reads and bakes them."""


def test_prefer_is_baked_as_a_marked_when(project):
    project.more('prefer = "x.size > 8"\nwhen = "x.rank == 1"\nlet.prefer = "1"')
    [program] = project.bundle()._kernel("k")["programs"]
    marks = [(c["text"], c.get("prefer")) for c in program["when"]]
    assert marks == [("x.rank == 1", None), ("x.size > 8", True)]
