import gzip
import runpy
import sys
import zlib

import pytest

from nputrace._model import compression


@pytest.mark.parametrize("has_isal", [True, False])
def test_it_works_with_and_without_isal(monkeypatch, has_isal):
    if not has_isal:
        monkeypatch.setitem(sys.modules, "isal", None)
    module, body = runpy.run_path(compression.__file__), b"span" * 999
    assert has_isal or module["zlib"] is zlib
    packed = module["compressed"](body)
    assert gzip.decompress(packed) == zlib.decompress(module["deflated"](body)) == body
    assert packed[4:8] == bytes(4)  # no time, so that a batch is the same when it is sent again
