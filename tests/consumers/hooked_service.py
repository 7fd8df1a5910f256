"""A service that knows nothing of nputrace or OpenTelemetry. Request n has a matrix of n rows."""

import numpy
import onnxruntime
from fastapi import FastAPI

session = onnxruntime.InferenceSession("network.onnx", providers=["CPUExecutionProvider"])
app = FastAPI()


@app.get("/rows/{n}")
def rows(n: int):
    return float(session.run(None, {"x": numpy.ones((n, 256), "float32")})[0].sum())
