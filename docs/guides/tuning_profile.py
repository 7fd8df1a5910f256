"""Profile all-MiniLM-L6-v2 under ONNX Runtime: fp32 and int8, at 32 and at 128 tokens.

    pip install onnxruntime huggingface_hub
    python tuning_profile.py runs

It writes runs/fp32-32.json, runs/int8-32.json, and so on, each with a sidecar.
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MODELS = {"fp32": "onnx/model.onnx", "int8": "onnx/model_quantized.onnx"}
TOKENS, INFERENCES = (32, 128), 31


def profile(precision: str, tokens: int, directory: Path) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_profiling, options.profile_file_prefix = True, str(directory / "profile")
    model = hf_hub_download(REPOSITORY, MODELS[precision])
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    ids = np.random.default_rng(0).integers(1000, 30000, (1, tokens))
    inputs = {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "token_type_ids": np.zeros_like(ids),
    }
    for _ in range(INFERENCES):
        session.run(None, inputs)
    capture = Path(session.end_profiling()).replace(directory / f"{precision}-{tokens}.json")
    attributes = {"weights": MODELS[precision], "runtime": onnxruntime.__version__}
    sidecar = {"version": 1, "model": "all-MiniLM-L6-v2", "attributes": attributes}
    Path(f"{capture}.nputrace.json").write_text(json.dumps(sidecar))


if __name__ == "__main__":
    (output := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    for name in MODELS:
        for length in TOKENS:
            profile(name, length, output)
