"""Bake published models as they are, and compare them with ONNX Runtime's CPU provider.

Each model of published.py runs at two shapes, in a process of its own. Then two
packages' own code runs on each kind of session: rapidocr reads a rendered page, and
Piper speaks a sentence, as in examples/speak.py. examples/transcribe.py must then give
the text that transformers does. durations.py has one more check. Any adapter will do.
"""

import multiprocessing
import runpy
import sys
import wave
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import onnx
import onnxruntime

import wgpack
import wgpack_aot
from benchmarks.common.harness import check, machine
from benchmarks.common.results import Results, Row, parser
from benchmarks.models.durations import compare_durations
from benchmarks.models.published import PUBLISHED, Array, cpu_session

SPEAK = Path(__file__).parents[2] / "examples" / "speak.py"
TRANSCRIBE = SPEAK.with_name("transcribe.py")
LINES = [
    "Invoice 2041, due on 17 March",
    "The quick brown fox jumps over the lazy dog.",
    "Total: 1,385.20 for 46 boxes",
    "Please keep this page for your records",
]


def _baked(name: str, models: Path, out: Path) -> tuple[Path, Path]:
    """Return a model's file and its bundle."""
    file, bundle = PUBLISHED[name].fetch(models), out / name / f"{name}.wgpack"
    bundle.parent.mkdir(parents=True, exist_ok=True)
    wgpack_aot.build(file, bundle, **PUBLISHED[name].options)
    return file, bundle


def _expected(name: str, file: Path, feeds: list[Any], level: str) -> list[list[Array]]:
    model = onnx.load(file)
    if results := PUBLISHED[name].options.get("results"):
        del model.graph.output[:]
        model.graph.output.extend(onnx.ValueInfoProto(name=n) for n in results)
    session = cpu_session(model, level)
    return [session.run(None, feed) for feed in feeds]


def check_model(name: str, models: Path, out: Path) -> Row:
    """The reference runs each node as it is written. ORT's usual run is shown too."""
    model, (file, bundle) = PUBLISHED[name], _baked(name, models, out)
    extras = [model.fetch(models, member) for member in model.extras]
    feeds = [model.inputs(model.small_shapes[i], *extras) for i in (0, -1)]
    wanted = _expected(name, file, feeds, "ORT_DISABLE_ALL")
    optimized = _expected(name, file, feeds, "ORT_ENABLE_ALL")
    session = wgpack.Session(bundle)
    found = [session.run(None, feed) for feed in feeds]
    error = float(np.max(list(map(model.error, found, wanted))))
    if not error <= model.tolerance:
        raise AssertionError(f"the error is {error:.3g}, over {model.tolerance}")
    dispatches = len(session.profile(feeds[-1]))
    if dispatches > (model.most_dispatches or dispatches):
        raise AssertionError(f"{dispatches} dispatches, over {model.most_dispatches}")
    row: Row = {"model": model.title, "error": error, "at most": model.tolerance}
    try:
        row["ORT, optimized"] = max(map(model.error, optimized, wanted))
    except AssertionError:
        row["ORT, optimized"] = "differs"
    return row | {"dispatches": dispatches}


def _page() -> Array:
    from PIL import Image, ImageDraw, ImageFont

    page = Image.new("RGB", (640, 56 * len(LINES)), "white")
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(26)
    for number, text in enumerate(LINES):
        draw.text((20, 12 + 56 * number), text, "black", font)
    return np.array(page)


def read_page(models: Path, out: Path) -> Row:
    from rapidocr import RapidOCR
    from rapidocr.inference_engine.onnxruntime import main as engine

    settings: dict[str, Any] = {"Global.log_level": "error"}
    sessions = {}
    parts = {"Det": "detector", "Cls": "classifier", "Rec": "recognizer"}
    for part, name in parts.items():
        file, bundle = _baked(name, models, out)
        settings[f"{part}.model_path"] = str(file)
        sessions[str(file)] = mock.Mock(wraps=wgpack.Session(bundle))
    theirs = RapidOCR(params=settings)(_page())
    with mock.patch.object(engine, "InferenceSession", lambda f, **_: sessions[f]):
        ours = RapidOCR(params=settings)(_page())
    if not all(session.run.called for session in sessions.values()):
        raise AssertionError("rapidocr did not call each of our sessions")
    if not list(ours.txts) == list(theirs.txts) == LINES:
        raise AssertionError(f"we read {ours.txts}, and ORT {theirs.txts}")
    return {
        "lines read alike": len(LINES),
        "boxes differ by, pixels": float(np.abs(ours.boxes - theirs.boxes).max()),
        "scores by": float(np.abs(np.subtract(ours.scores, theirs.scores)).max()),
    }


def speak_sentence(models: Path, out: Path) -> Row:
    example, (file, bundle) = runpy.run_path(str(SPEAK)), _baked("piper", models, out)
    sessions = wgpack.Session(bundle), onnxruntime.InferenceSession(file)
    sounds, still = [], {"noise_scale": 0, "noise_w_scale": 0}
    for session, name in zip(sessions, ("ours.wav", "theirs.wav"), strict=True):
        example["speak"](session, example["SENTENCE"], out / name, **still)
        with wave.open(str(out / name)) as sound:
            samples = np.frombuffer(sound.readframes(sound.getnframes()), "<i2")
            seconds = len(samples) / sound.getframerate()
        sounds.append(samples.astype("f4"))
    error = check("the sound", sounds[0], sounds[1], PUBLISHED["piper"].tolerance)
    return {"seconds of sound": seconds, "error": error}


def transcribe_speech(models: Path, out: Path) -> Row:
    import transformers

    speak, example = (runpy.run_path(str(path)) for path in (SPEAK, TRANSCRIBE))
    example["bake"](folder := out / "whisper")
    voice = onnxruntime.InferenceSession(PUBLISHED["piper"].fetch(models))
    file, still = folder / "speech.wav", {"noise_scale": 0, "noise_w_scale": 0}
    speak["speak"](voice, ". ".join(x.rstrip(".") for x in LINES), file, **still)
    ours = example["transcribe"](folder, file)
    name, sound = example["MODEL"], example["read_sound"](file)
    processor = transformers.WhisperProcessor.from_pretrained(name)
    heard = processor(sound, sampling_rate=example["RATE"], return_tensors="pt")
    whisper = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    (tokens,) = whisper.generate(heard.input_features, task="transcribe", num_beams=1)
    theirs = processor.decode(tokens, skip_special_tokens=True).strip()
    if ours != theirs:
        raise AssertionError(f"we heard {ours!r}, and transformers {theirs!r}")
    return {"seconds of sound": len(sound) / example["RATE"], "tokens": len(tokens)}


APPLICATIONS = {
    "page": (read_page, "rapidocr's own code on a rendered page"),
    "sentence": (speak_sentence, "Piper's own code on a sentence, with no noise"),
    "transcript": (transcribe_speech, "Whisper-tiny, with the text of transformers"),
    "durations": (compare_durations, "Quantized Kokoro's durations, before rounding"),
}


def main() -> int:
    options, every = parser(__doc__), [*PUBLISHED, *APPLICATIONS]
    add = options.add_argument
    add("names", nargs="*", metavar="NAME", help=f"some of: {', '.join(every)}")
    add("--models", type=Path, metavar="FOLDER", help="where the .onnx files are kept")
    args = options.parse_args()
    if unknown := set(args.names) - set(every):
        options.error(f"no model is called {min(unknown)}")
    out = args.out / "published"
    results = Results(args.out / "agreement.json", machine(wgpack.Runtime()))
    folders, spawn = (args.models or out, out), multiprocessing.get_context("spawn")
    for name in args.names or every:
        with results.case(name), ProcessPoolExecutor(1, spawn) as process:
            if name in APPLICATIONS:
                application, title = APPLICATIONS[name]
                results.add(title, process.submit(application, *folders).result())
            else:
                row = process.submit(check_model, name, *folders).result()
                results.add("Published models against ORT's CPU provider", row)
    return results.finish()


if __name__ == "__main__":
    sys.exit(main())
