"""Counts by label, packed into one string."""

from lsst.ctrl.bps.bps_utils import parse_count_summary
from lsst.ctrl.bps.htcondor.summaries import pack_counts, unpack_counts


def test_bps_can_read_what_is_packed():
    summary = pack_counts({"isr": 3, "a:b;c": 1})
    assert summary == "isr:3;a_b_c:1"
    assert list(parse_count_summary(summary)) == ["isr", "a_b_c"]


def test_unpacking_keeps_the_order_and_survives_damage():
    assert list(unpack_counts("isr:3;coadd:1").items()) == [("isr", 3), ("coadd", 1)]
    assert unpack_counts("") == {}
    assert unpack_counts("isr:3;cut;7;bad:x;a:b:2;isr:1;") == {"isr": 4, "a:b": 2}
