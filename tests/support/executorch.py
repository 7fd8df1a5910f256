"""Invented ETDumps and ETRecords, in the layout of real ones."""

import base64
import io
import json
import zipfile

import flatbuffers

XNNPACK_OP = "Convolution (NHWC, F32) IGEMM #1"


def event(name, start, end, instruction=0):
    return {"name": name, "start": start, "end": end, "instruction": instruction}


def delegated(name, start, end, instruction=0, metadata=b""):
    """A name that is a number is the delegate's id."""
    return {**event(None, start, end, instruction), "delegated": name, "metadata": metadata}


def kernel(name, start, end, instruction):
    return [
        event(f"native_call_{name}.out", start + 100, end - 100, instruction),
        event("OPERATOR_CALL", start, end, instruction),
    ]


def load(start=1000):
    return [
        event("Method::init", start + 1000, start + 8000, -1),
        event("Program::load_method", start, start + 9000, -1),
    ]


def execution(start=100_000, extra=0):
    """One partition of XNNPACK, and a kernel that it did not take."""
    return [
        delegated(XNNPACK_OP, start + 2000, start + 32_000),
        delegated("Transpose (ND, X32) #1", start + 32_000, start + 37_000),
        event("DELEGATE_CALL", start + 1000, start + 41_000),
        *kernel("cumsum", start + 42_000, start + 62_000 + extra, 1),
        event("Method::execute", start, start + 63_000 + extra),
    ]


def one_call(*inner, start=100_000, end=200_000):
    """An inference that is a single partition, with these events in it."""
    calls = event("DELEGATE_CALL", start, end), event("Method::execute", start - 1000, end + 1000)
    return dump([*inner, *calls])


def run(inferences=2):
    return dump(load(), *(execution(100_000 * (n + 1), 1000 * n) for n in range(inferences)))


def dump(*blocks):
    """Each block is a list of events. None stands for an event that has no times."""
    builder = flatbuffers.Builder(1024)
    runs = [_holder(builder, 3, [_event(builder, one) for one in block]) for block in blocks]
    builder.FinishSizePrefixed(_holder(builder, 1, runs), b"ED00")
    return bytes(builder.Output())


def _holder(builder, slot, tables):
    builder.StartVector(4, len(tables), 4)
    for table in reversed(tables):
        builder.PrependUOffsetTRelative(table)
    vector = builder.EndVector()
    builder.StartObject(4)
    builder.PrependUOffsetTRelativeSlot(slot, vector, 0)
    return builder.EndObject()


def _event(builder, fields):
    profile = _profile_event(builder, **fields) if fields else 0
    builder.StartObject(3)
    builder.PrependUOffsetTRelativeSlot(0, profile, 0)
    return builder.EndObject()


def _profile_event(builder, name, start, end, instruction, delegated=None, metadata=b""):
    names = {0: name, 4: delegated}
    offsets = {slot: builder.CreateString(n) for slot, n in names.items() if isinstance(n, str)}
    offsets[5] = builder.CreateByteVector(metadata) if metadata else 0
    builder.StartObject(8)
    for slot, offset in offsets.items():
        builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
    builder.PrependInt32Slot(2, instruction, -1)
    builder.PrependInt32Slot(3, delegated if isinstance(delegated, int) else -1, -1)
    builder.PrependUint64Slot(6, start, 0)
    builder.PrependUint64Slot(7, end, 0)
    return builder.EndObject()


def ethos_u(start=1000, cycles=50_000):
    """Counts cycles, as on a Cortex-M."""
    return [
        *kernel("quantize_per_tensor", start + 100, start + 2100, 0),
        event("+EthosUBackend::execute()NPU", start + 3000, start + 3000 + cycles, 1),
        event("DELEGATE_CALL", start + 2500, start + 3500 + cycles, 1),
        event("Method::execute", start, start + 4000 + cycles),
    ]


def log(content=None):
    text = base64.b64encode(content or dump(load(10), ethos_u(10_000))).decode()
    return (
        "I [executorch:arm_executor_runner.cpp:1] Model executed successfully.\n#[RUN THIS]\n"
        f'echo "{base64.b64encode(bytes(range(40))).decode()}" | base64 -d >debug_buffer.bin\n'
        f'# Writing etdump.bin [base64]\necho "{text}" | base64 -d >etdump.bin\n#[END]\n'
    )


def etrecord(**methods):
    """Each method maps its instructions to their backends."""
    calls = {
        method: {number: {"name": name, "delegate_map": {}} for number, name in backends.items()}
        for method, backends in methods.items()
    }
    members = {
        "ETRECORD_V0": "",
        "reference_outputs": "a pickle, which must never be loaded",
        "delegate_map": json.dumps(calls),
    }
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, text in members.items():
            archive.writestr(zipfile.ZipInfo(name), text)
    return content.getvalue()
