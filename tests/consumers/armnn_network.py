"""Profile a small keyword-spotting network with the real Arm NN, on its reference backend.

usage: /usr/bin/python3 armnn_network.py INFERENCES PROFILE.json [EVENTS.txt]

It needs Debian's python3-pyarmnn, libarmnn-cpuref-backend22 and python3-numpy. The profile is
written again after each inference, as an application that may be stopped at any time would.
"""

import sys
from pathlib import Path

import numpy
import pyarmnn

FEATURES = (1, 24, 10, 1)


def tensor(shape):
    return pyarmnn.TensorInfo(pyarmnn.TensorShape(shape), pyarmnn.DataType_Float32)


def described(descriptor, **members):
    for name, value in members.items():
        setattr(descriptor, f"m_{name}", value)
    return descriptor


class Builder:
    def __init__(self):
        self.network = pyarmnn.INetwork()
        self.last = self.network.AddInputLayer(0)
        self.last.GetOutputSlot(0).SetTensorInfo(tensor(FEATURES))

    def then(self, layer, shape=None):
        self.last.GetOutputSlot(0).Connect(layer.GetInputSlot(0))
        if shape:
            layer.GetOutputSlot(0).SetTensorInfo(tensor(shape))
        self.last = layer


def keyword_spotter():
    builder = Builder()
    network, layout = builder.network, pyarmnn.DataLayout_NHWC
    random = numpy.random.default_rng(7)
    _, height, width, channels = FEATURES
    for filters in (8, 12):
        kernel = (filters, 3, 3, channels)
        weights = pyarmnn.ConstTensor(tensor(kernel), random.random(kernel, numpy.float32))
        convolve = described(
            pyarmnn.Convolution2dDescriptor(), StrideX=1, StrideY=1, DataLayout=layout
        )
        height, width, channels = height - 2, width - 2, filters
        builder.then(network.AddConvolution2dLayer(convolve, weights), (1, height, width, channels))
        relu = described(pyarmnn.ActivationDescriptor(), Function=pyarmnn.ActivationFunction_ReLu)
        builder.then(network.AddActivationLayer(relu), (1, height, width, channels))
    pool = described(
        pyarmnn.Pooling2dDescriptor(),
        PoolHeight=height,
        PoolWidth=width,
        StrideX=1,
        StrideY=1,
        DataLayout=layout,
    )
    builder.then(network.AddPooling2dLayer(pool), (1, 1, 1, channels))
    builder.then(network.AddSoftmaxLayer(pyarmnn.SoftmaxDescriptor()), (1, 1, 1, channels))
    builder.then(network.AddOutputLayer(0))
    return network, (1, 1, 1, channels)


def main(inferences, profile, events=None):
    runtime = pyarmnn.IRuntime(pyarmnn.CreationOptions())
    network, scores = keyword_spotter()
    backends, options = [pyarmnn.BackendId("CpuRef")], pyarmnn.OptimizerOptions()
    optimized = pyarmnn.Optimize(network, backends, runtime.GetDeviceSpec(), options)[0]
    handle = runtime.LoadNetwork(optimized)[0]
    profiler = runtime.GetProfiler(handle)
    profiler.EnableProfiling(True)
    features = [numpy.zeros(FEATURES, numpy.float32)]
    inputs = pyarmnn.make_input_tensors([(0, tensor(FEATURES))], features)
    outputs = pyarmnn.make_output_tensors([(0, tensor(scores))])
    for _ in range(int(inferences)):
        runtime.EnqueueWorkload(handle, inputs, outputs)
        Path(profile).write_text(profiler.as_json())
    if events:
        Path(events).write_text(profiler.event_log())


if __name__ == "__main__":
    main(*sys.argv[1:])
