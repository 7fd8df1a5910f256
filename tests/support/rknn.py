"""Print layer tables as RKNN does. All times are invented, and in microseconds."""

#: Type, target, time, MAC usage, the cores' shares and name.
LAYERS = [
    ("InputOperator", "CPU", 5, "", "0.0%/0.0%/0.0%", "InputOperator:images"),
    ("ConvRelu", "NPU", 1400, "21.50", "40.0%/30.0%/30.0%", "Conv:/stem/Conv"),
    ("Add", "NPU", 70, "", "100.0%/0.0%/0.0%", ""),
    ("Reshape", "NPU", 0, "", "0.0%/0.0%/0.0%", "Reshape:12"),
    ("Resize", "CPU", 900, "", "0.0%/0.0%/0.0%", "Resize:/up/Resize"),
    ("OutputOperator", "CPU", 25, "", "0.0%/0.0%/0.0%", "OutputOperator:out"),
]
SHAPES = "(1,32,160,160),(32,32,3,3),(32),(1,32,160,160)", "(1,8,4,4)"
FREQUENCIES = (
    "NPU Current Frequency List:\n    - 900000000\nDDR Current Frequency List:\n    - Unknown\n"
)
_RULE = "-" * 150
_START = "ID   OpType       DataType Target InputShape    OutputShape  "


def _start(number, kind, target):
    return f"{number:<4} {kind:<18} INT8     {target:<6} {SHAPES[0]:<40} {SHAPES[1]:<22}"


def table(layers=LAYERS):
    """As 2.x prints it."""
    header = "Cycles(DDR/NPU/Total)  Time(us)  MacUsage(%)  WorkLoad(0/1/2)  RW(KB)  FullName  "
    lines = [_RULE, "   Network Layer Information Table", _RULE, _START + header, _RULE]
    for number, (kind, target, time, mac, shares, name) in enumerate(layers, 1):
        usage = f"{mac}/0.00/0.00" if mac else ""
        lines.append(
            f"{_start(number, kind, target)} 11/22/22  {time:<8} {usage:<20} {shares}  96  {name}"
        )
    lines += [_RULE, f"Total Operator Elapsed Per Frame Time(us): {sum(row[2] for row in layers)}"]
    lines += ["OpType   CallNumber   CPUTime(us)  NPUTime(us)", "ConvRelu   1   0   1400"]
    return "\n".join(lines) + "\n"


def table_of_1x(layers=LAYERS, first=1):
    header = "DDR Cycles  NPU Cycles  Total Cycles  Time(us)  MacUsage(%)  "
    header += "WorkLoad(0/1/2)-ImproveTherical  Task Number  Lut Number  RW(KB)  FullName"
    lines = [_START + header]
    for number, (kind, target, time, mac, shares, name) in enumerate(layers, first):
        rest = f"{mac or chr(92)}  {shares} - Up:0.0%  3  0  96.00  {name}"
        lines.append(f"{_start(number, kind, target)} 11  22  22  {time}  {rest}")
    lines.append(f"Total Operator Elapsed Time(us): {sum(row[2] for row in layers)}")
    return "\n".join(lines) + "\n"


def csv(layers=LAYERS):
    return "".join(
        f'{number},{kind},INT8,{target},"{SHAPES[0]}","{SHAPES[1]}",11,22,22,{time},'
        f"{mac or chr(92)},{shares},-,Up:0.0%,3,0,96.00,{name}\n"
        for number, (kind, target, time, mac, shares, name) in enumerate(layers, 1)
    )


def first_generation():
    return f"""{"=" * 72}
                               Performance
{"=" * 72}
Layer ID    Name                                         Operator            Uid       Time(us)
0           detector/backbone/block_1/depthwise/Relu     DEPTH_WISE_CONV     3         310
            6_3_2
4           softmax_9                                    SOFTMAX             9         42
Total Time(us): 352
FPS: 2840.91
"""


def ranking(release=2):
    """Of a frame of 9000 us. Before 1.6 it has no GPU column, percent signs or total."""
    rows = [("ConvRelu", 12, 0, 6000), ("Transpose", 3, 2000, 950), ("InputOperator", 1, 50, 0)]
    if release < 2:
        lines = ["OpType  Call Number  CPU Time(us)  NPU Time(us)  Total Time(us)  Time Ratio(%)"]
        lines += [f"{t}  {n}  {c}  {u}  {c + u}  {(c + u) / 90:.2f}" for t, n, c, u in rows]
    else:
        lines = ["OpType CallNumber CPUTime(us) GPUTime(us) NPUTime(us) TotalTime(us) TimeRatio(%)"]
        lines += [f"{t}  {n}  {c}  0  {u}  {c + u}  {(c + u) / 90:.2f}%" for t, n, c, u in rows]
        lines += [_RULE, "Total    2050  0  6950  9000"]
    return "\n".join(lines) + "\n"
