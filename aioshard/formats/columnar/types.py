"""Arrow types that hold the same values, though shards lay them out differently."""

import pyarrow as pa

_WITHOUT_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
_PLAIN = {pa.large_string(): pa.string(), pa.large_binary(): pa.binary()}


def normalized(field: pa.Field) -> pa.Field:
    """The field without views, which pyarrow cannot permute, and with wide category indices."""
    kind = field.type
    if pa.types.is_dictionary(kind):
        return field.with_type(pa.dictionary(pa.int32(), kind.value_type, kind.ordered))
    if children := _children(kind):
        return field.with_type(_with_children(kind, list(map(normalized, children))))
    return field.with_type(_WITHOUT_VIEWS.get(kind, kind)) if _is_plain(kind) else field


def widened(usual: pa.Field, other: pa.Field) -> pa.Field | None:
    """`usual`, made to hold the other's values too; `None` if they are of another kind."""
    usual = usual.with_nullable(usual.nullable or other.nullable)
    kind, another = usual.type, normalized(other).type
    if kind == another or pa.types.is_null(another):
        return usual
    if pa.types.is_null(kind):  # The writer saw only nulls or empty lists.
        return usual.with_type(another)
    if _shape(kind) != _shape(another):
        return None
    children = list(map(widened, _children(kind), _children(another)))
    if any(child is None for child in children):
        return None
    return usual.with_type(_with_children(kind, children)) if children else usual


def _is_plain(kind: pa.DataType) -> bool:
    """Some extension types cannot be hashed."""
    return not isinstance(kind, pa.BaseExtensionType)


def _is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind))


def _shape(kind: pa.DataType) -> object:
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    if pa.types.is_struct(kind):
        return kind.names
    if pa.types.is_fixed_size_list(kind):
        return kind.list_size
    if _is_list(kind) or pa.types.is_map(kind):
        return "list" if _is_list(kind) else "map"
    return (_PLAIN.get(kind, kind) if _is_plain(kind) else kind,)


def _children(kind: pa.DataType) -> list[pa.Field]:
    if pa.types.is_map(kind):
        return [kind.key_field, kind.item_field]
    is_nested = _is_list(kind) or pa.types.is_struct(kind) or pa.types.is_fixed_size_list(kind)
    return [kind.field(index) for index in range(kind.num_fields)] if is_nested else []


def _with_children(kind: pa.DataType, children: list[pa.Field]) -> pa.DataType:
    if children == _children(kind):
        return kind
    if pa.types.is_struct(kind):
        return pa.struct(children)
    if pa.types.is_map(kind):
        return pa.map_(*children, kind.keys_sorted)
    if pa.types.is_large_list(kind):
        return pa.large_list(*children)
    return pa.list_(*children, getattr(kind, "list_size", -1))
