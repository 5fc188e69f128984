"""Speak a sentence to a WAV file, with Piper's own code on a wgpack session.

    pip install ".[onnx]" piper-tts huggingface_hub
    python examples/speak.py ["a sentence" [speech.wav]]

Only `bake` needs the builder. An application would run it once, and ship the bundle.
"""

import json
import sys
import wave
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from piper import PiperConfig, PiperVoice, SynthesisConfig

import wgpack

VOICES = "rhasspy/piper-voices"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
BUNDLE = Path("build/piper.wgpack")
SENTENCE = "This sentence was spoken by a graphics card."


def bake(bundle: Path) -> None:
    import wgpack_aot

    wgpack_aot.build(hf_hub_download(VOICES, VOICE), bundle)


def speak(session: Any, text: str, file: Path, **settings: float) -> None:
    """`settings` are Piper's, such as `length_scale`."""
    config = json.loads(Path(hf_hub_download(VOICES, f"{VOICE}.json")).read_bytes())
    voice = PiperVoice(session, PiperConfig.from_dict(config))
    with wave.open(str(file), "wb") as sound:
        voice.synthesize_wav(text, sound, SynthesisConfig(**settings))


def main() -> None:
    text = sys.argv[1] if len(sys.argv) > 1 else SENTENCE
    file = Path(sys.argv[2] if len(sys.argv) > 2 else "speech.wav")
    if not BUNDLE.exists():
        bake(BUNDLE)
    speak(wgpack.Session(BUNDLE), text, file)
    print(f"wrote {file}")


if __name__ == "__main__":
    main()
