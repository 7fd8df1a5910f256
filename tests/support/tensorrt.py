"""Write what trtexec does. All times are invented, and in milliseconds."""

LAYERS = [
    ("Reformatting CopyNode for Input Tensor 0 to Conv_0 + Relu_1", 0.0125),
    ("stem.weight + /stem/Conv_0 + Relu_1", 0.25),
    ("{ForeignNode[/head/Split.../head/Concat]}", 1.5),
]
ON_DLA = [("images to nvm", 0.03), ("{conv1,relu1}", 0.2), ("relu1 from nvm", 3), ("softmax", 0.1)]


def _array(objects):
    return "[\n  " + "\n, ".join(f"{{ {members} }}" for members in objects) + "\n]\n"


def profile(layers=LAYERS, count=40):
    rows = (
        f'"name" : "{name}", "timeMs" : {ms * count:g}, "averageMs" : {ms:g}, "percentage" : 1.5'
        for name, ms in layers
    )
    return _array([f'"count" : {count}', *rows])


def times(runs=((10, 10.25, 12.25), (11, 12.5, 14.5)), words=("H2d", "Compute", "D2h")):
    """Each run is the starts of its stages, which take 0.25, 2 and 0.123456."""

    def members(starts):
        lengths = (0.25, 2, 0.123456)
        yield f'"startEnqMs" : {starts[0] - 1:g}'
        for word, start, length in zip(words, starts, lengths, strict=True):
            yield f'"start{word}Ms" : {start:g}, "end{word}Ms" : {start + length:g}'
            yield f'"{word.lower()}Ms" : {length:g}'
        yield f'"latencyMs" : {sum(lengths):g}'

    return _array(", ".join(members(starts)) for starts in runs)


def printed(layers=LAYERS, count=40, release=10):
    rows = [*layers, ("Total", sum(ms for _, ms in layers))]
    if release >= 9:
        lines = ["   Time(ms)     Avg.(ms)   Median(ms)   Time(%)   Layer"]
        lines += [f"{ms * count:11.2f} {ms:12.4f} {ms:12.4f} {1.5:9}   {name}" for name, ms in rows]
    else:
        lines = [f"{'Layer':>70}   Time (ms)   Avg. Time (ms)   Time %"]
        lines += [f"{name:>70} {ms * count:11.2f} {ms:16.2f} {1.5:8}" for name, ms in rows]
    lines = ["", f"=== Profile ({count} iterations ) ===", *lines, ""]
    return "".join(f"[11/18/2026-17:34:03] [I] {line}\n" for line in lines)


def logged(*lines):
    return "".join(f"[11/18/2026-17:34:03] [I] {line}\n" for line in lines)


def summary(release=10):
    """The mean latency is 8, of which the stages take 0.6, 7.1 and 0.3."""
    if release < 8:
        figures = (("min", 7.8), ("max", 8.6), ("mean", 8), ("median", 7.9))
        lines = ["Host Latency", *(f"{name}: {ms} ms (end to end 15 ms)" for name, ms in figures)]
        lines += ["throughput: 139.5 qps", "GPU Compute", "min: 7 ms", "mean: 7.1 ms"]
    else:
        means = {"Latency": 8, "End-to-End Host Latency": 15, "Enqueue Time": 0.9}
        means |= {"H2D Latency": 0.6, "GPU Compute Time": 7.1, "D2H Latency": 0.3}
        lines = [
            f"{timer}: min = {ms - 0.2:g} ms, max = {ms + 0.6:g} ms, mean = {ms} ms, "
            f"median = {ms - 0.1:g} ms, percentile(99%) = {ms + 0.5:g} ms"
            for timer, ms in means.items()
        ]
    command = "&&&& RUNNING TensorRT.trtexec # trtexec --onnx=models/detector.onnx --fp16\n"
    return command + logged("Timing trace has 420 queries over 3.02 s", *lines)


def true_table(layers):
    """Its name is first, and its percentages are true. It has no title."""
    total = sum(ms for _, ms in layers)
    rows = [*layers, ("Total", total)]
    lines = (f"{name:>40} {ms * 40:11.2f} {ms:16.4f} {100 * ms / total:8.1f}" for name, ms in rows)
    return [f"{'Layer':>40}   Time (ms)   Avg. Time (ms)   Time %", *lines]
