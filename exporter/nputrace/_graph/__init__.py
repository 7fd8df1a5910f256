"""Read ONNX and TFLite model files, match a profile's ops to their layers, and count their work.

A *product* here is a convolution or a matrix product, the layers that have multiply-accumulates.
"""
