"""Invented XPlanes, in the layout of real ones. Times are in microseconds."""

import struct

START_NS = 1_790_000_000 * 10**9
HOST = "lab-box-7"


def varint(number):
    number, encoded = number % 2**64, b""
    while number > 127:
        number, encoded = number >> 7, encoded + bytes([number & 127 | 128])
    return encoded + bytes([number])


def field(number, value):
    if isinstance(value, float):
        return varint(number << 3 | 1) + struct.pack("<d", value)
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    content = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(content)) + content


def event(name, start, duration, **stats):
    """A start of None makes it an aggregate."""
    return name, start, duration, stats


def plane(name, lines=None, line_start_ns=0, **own_stats):
    """`lines` maps each line's name to its events. A stat's text is stored by reference."""
    event_ids, stat_ids = {}, {}

    def stat(key, value):
        if isinstance(value, str):
            content = field(7, stat_ids.setdefault(value, len(stat_ids) + 1))
        else:
            content = field({float: 2, int: 4, bytes: 6}[type(value)], value)
        return field(1, stat_ids.setdefault(key, len(stat_ids) + 1)) + content

    def encoded(name, start, duration, stats):
        when = field(5, 3) if start is None else field(2, round(start * 10**6))
        head = field(1, event_ids.setdefault(name, len(event_ids) + 1)) + when
        tail = b"".join(field(4, stat(*pair)) for pair in stats.items())
        return field(4, head + field(3, round(duration * 10**6)) + tail)

    parts = [field(2, name)]
    for number, (title, events) in enumerate((lines or {}).items(), 1):
        head = field(1, number) + field(2, title) + field(3, line_start_ns)
        parts.append(field(3, head + b"".join(encoded(*one) for one in events)))
    stats = [field(6, stat(*pair)) for pair in own_stats.items()]
    for number, ids in ((4, event_ids), (5, stat_ids)):
        parts += (field(number, field(1, n) + field(2, field(2, key))) for key, n in ids.items())
    return field(1, b"".join(parts + stats))


def space(*planes):
    environment = plane("Task Environment", profile_start_time=START_NS)
    return b"".join(planes) + environment + field(4, HOST)


def step(number, start, duration):
    return event("infer", start, duration, _r=1, step_num=number)


def hlo(name, start, duration, run):
    return event(name, start, duration, hlo_op=name, hlo_module="jit_mlp", run_id=run)


def cpu_run(steps=2):
    python, worker = [], []
    for n in range(steps):
        at = 1000 * (n + 1)
        python += [
            step(n, at, 500 + n),
            event("PjitFunction(mlp)", at + 10, 480),
            event("PjitFunction(mlp)", at + 11, 478),
        ]
        worker += [
            event("ThreadpoolListener::StartRegion", at + 40, 0),
            hlo("dot.3", at + 50, 300, n),
            event("end: dot.3", at + 349, 0.5),
            hlo("add_fusion", at + 360, 40.0004, n),
        ]
    return space(plane("/host:CPU", {"python": python, "tf_XLAEigen/-42": worker}))


def gpu_run(steps=2, step_us=500):
    """Each step launches one kernel, which ends 400 us after the step began."""
    python, kernels = [], []
    for n in range(steps):
        at, about = 1000 * (n + 1), {"correlation_id": n + 1, "hlo_op": "fusion.2"}
        python += [step(n, at, step_us), event("cuLaunchKernel", at + 10, 5, **about)]
        kernels.append(event("void xla::gemm<float>(int)", at + 100, 300 + n, **about))
    device = plane("/device:GPU:0", {"Stream #7(Compute)": kernels, "XLA Ops": kernels})
    return space(device, plane("/device:GPU:1"), plane("/host:CPU", {"python": python}))
