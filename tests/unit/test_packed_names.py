import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from extender.model.packed_names import PackedLookup, PackedNames

# A small alphabet, so that names often share a prefix.
NAMES = st.text("ab-.", max_size=20) | st.text("a", min_size=240, max_size=253)


@settings(derandomize=True, deadline=None, database=None)
@given(known_names=st.lists(NAMES.filter(bool), unique=True), candidates=st.lists(NAMES, min_size=1))
def test_packed_lookup_matches_dict_lookup(known_names, candidates):
    indexes = {name: index for index, name in enumerate(known_names, start=1)}
    names = candidates + known_names
    packed = PackedNames.parse(msgspec.json.encode(names))
    assert list(packed) == names
    assert PackedLookup(indexes, 0).get_indexes(packed).tolist() == [indexes.get(name, 0) for name in names]


def test_names_with_hash_collisions_are_found():
    indexes = {f"ip-10-{index // 250}-{index % 250}.compute.internal": index for index in range(1, 20_000)}
    packed = PackedNames.parse(msgspec.json.encode(list(indexes)))
    assert PackedLookup(indexes, 0).get_indexes(packed).tolist() == list(indexes.values())


@pytest.mark.parametrize(
    "text", ['["a", "b"]', '["a",1]', '["a",["b"]]', '["\\u0061"]', '["é"]', "[]", "null", '{"a":"b"}']
)
def test_parse_returns_none_unless_json_is_compact_list_of_ascii_names(text):
    assert PackedNames.parse(text.encode()) is None
