"""The commands and code of the README and the tutorial run as they are written."""

import os
import re
import shlex
import sys

# A block whose last words of introduction are `PATH`: is that file's content.
BLOCK = re.compile(
    r"^(?:[^\n]*`(?P<path>[\w./-]+)`:\n\n)?```(?P<language>\w*)\n(?P<body>.*?)^```$",
    re.MULTILINE | re.DOTALL,
)
# The suite itself, and what needs a model or times a real GPU.
LEFT_OUT = re.compile(r"build\.py test|\.ci/run|benchmarks|quantized_layer|llm|chat")


def heredoc(command, body):
    return f"{command} <<'END_OF_BLOCK'\n{body}END_OF_BLOCK\n"


def script(blocks, *, files):
    """Join a page's blocks into one shell script; Python blocks build on each other."""
    parts, python = ["set -ex\n"], ""
    for block in blocks:
        path, language, body = block.group("path", "language", "body")
        if language == "sh":
            lines = body.replace("\\\n", "").splitlines(keepends=True)
            parts += [x for x in lines if not LEFT_OUT.search(x.partition(" #")[0])]
        elif files and path:
            parts.append(heredoc(f"cat > {shlex.quote(path)}", body))
        elif language == "python":
            python += body
            parts.append(heredoc("python -", python))
    return "".join(parts)


def test_the_tutorial(clone, shell):
    blocks = list(BLOCK.finditer((clone / "docs/tutorial.md").read_text("utf-8")))
    # The tutorial's `python3` is to be one that wgpack supports.
    path = f"PATH={shlex.quote(os.path.dirname(sys.executable))}:$PATH\n"
    output = shell.run("bash", "-c", path + script(blocks, files=True))
    promised = [block["body"] for block in blocks if block["language"] == "text"]
    assert promised
    for text in promised:
        assert text in output


def test_the_readme_in_a_fresh_clone_with_a_bare_python(clone, shell, tmp_path):
    blocks = BLOCK.finditer((clone / "README.md").read_text("utf-8"))
    shell.run(sys.executable, "-m", "venv", tmp_path / "bare")
    activate = f". {shlex.quote(str(tmp_path / 'bare/bin/activate'))}\n"
    output = shell.run("bash", "-c", activate + script(blocks, files=False), cwd=clone)

    # What `python3 build.py` promises.
    assert "making an environment" in output
    assert re.search(r"[\d,]+ variants .* [\d,]+ bytes .* in [\d.]+ s\n", output)
    assert re.search(r"naga: [\d,]+ passed.*\nTint: [\d,]+ passed", output)
    assert re.search(r"replayed .* with GPU counts .*: right\n", output)
