"""Print TensorFlow Lite Micro's reports as `MicroProfiler` does. All ticks are invented."""

OPS = [("RESHAPE", 480), ("CONV_2D", 1_290_000), ("FULLY_CONNECTED", 96_000), ("SOFTMAX", 4_800)]


def longer(ticks, ops=OPS):
    return [(tag, before + ticks) for tag, before in ops]


def log(ops=OPS, khz=48_000):
    return "".join(f"{tag} took {ticks} ticks ({ticks // khz} ms).\n" for tag, ticks in ops)


def csv(ops=OPS):
    rows = (f"{number},{tag},{ticks}\n" for number, (tag, ticks) in enumerate(ops))
    return '"Event","Tag","Ticks"\n' + "".join(rows)


def per_tag(ops=OPS):
    header = '"Unique Tag","Total ticks across all events with that tag."\n'
    totals = {tag: sum(ticks for other, ticks in ops if other == tag) for tag, _ in ops}
    rows = "".join(f"{tag}, {ticks}\n" for tag, ticks in totals.items())
    return f'{header}{rows}"total number of ticks", {sum(totals.values())}\n'
