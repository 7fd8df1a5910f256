"""Write the directory of MindSpore's profiler. All times are invented."""

import json

#: Name, start within the step and length, in microseconds.
OPS = [("Default/net/Conv2D-op7", 10, 400), ("Default/net/ReLU-op8", 415, 100)]
ORIGIN_US, STEP_US = 50_000_000, 2000


def op_table(steps=3):
    rows = [
        f"{name},30,{(ORIGIN_US + step * STEP_US + start) / 1000:.5f},{length / 1000}\n"
        for step in range(steps)
        for name, start, length in OPS
    ]
    return "op_name, stream_id, start_time(ms), duration(ms)\n" + "".join(rows)


def step_table(steps=3, collective="stream_31_parallel_0"):
    lines = [f"step_num,start_point,end_point,total,tail,{collective}_start_point,{collective}"]
    for step in range(steps):
        start = (ORIGIN_US + step * STEP_US) * 100
        lines.append(f"{step + 1},{start},{start + 200_000},200000,118000,{start + 91_000},100000")
    return "\n".join([*lines, "-,5000300000,5000500000,200000,118000,5000391000,100000\n"])


def timeline(steps=3, *more):
    def event(name, start, length, pid=0, tid=30, **args):
        return {"name": name, "ph": "X", "pid": pid, "tid": tid, "ts": start, "dur": length} | (
            {"args": args} if args else {}
        )

    events = [
        event(name[12:], step * STEP_US + start - 10, length, type=name[12:-4], fullname=name)
        for step in range(steps)
        for name, start, length in OPS
    ]
    return json.dumps([*events, *(event(*arguments) for arguments in more)])


AVERAGES = "full_op_name,execution_time\n" + "".join(f"{n},{us / 1000}\n" for n, _, us in OPS)
FRAMEWORK = (
    "task_id,stream_id,block_dim,full_op_name,op_name,op_type,subgraph\n"
    "2,30,8,Default/net/Conv2D-op7,Conv2D-op7,FusedConv,Default\n"
)


def directory(rank=0, steps=3):
    return {
        f"profiler/output_timeline_data_{rank}.txt": op_table(),
        f"profiler/step_trace_raw_{rank}_detail_time.csv": step_table(steps),
        f"profiler/timeline_display_{rank}.json": timeline(),
        f"profiler/aicore_intermediate_{rank}_detail.csv": AVERAGES,
    }
