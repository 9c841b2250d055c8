"""Reads a pickle as plain data: a global stays a name, and a call stays a record of the call.

Nothing is imported or called. Only text and small numbers are hashed, and nothing is copied,
compared or walked, so time and memory are linear in the pickle's length. The result may be
cyclic or very deep: never print, hash or compare a container from it.
"""

import pickletools
from dataclasses import dataclass, field
from typing import Any

# A field takes about 40, so this is room for tens of thousands.
_MAX_OPCODES = 1_000_000

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_TUPLES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_LITERALS = frozenset(
    {"INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"}
    | {"STRING", "BINSTRING", "SHORT_BINSTRING", "BINBYTES", "SHORT_BINBYTES", "BINBYTES8"}
    | {"UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8", "BYTEARRAY8"}
)


@dataclass(frozen=True, slots=True)
class Global:
    module: str
    name: str


@dataclass(slots=True, eq=False, repr=False)
class Call:
    """An object that would have come from `callee(*arguments)`, and what was then done to it."""

    callee: Any
    arguments: Any
    state: Any = None
    items: dict[str, Any] = field(default_factory=dict)


def load(data: bytes) -> Any:
    """Dicts keep only their text keys, and sets become lists. Damage is a `ValueError`."""
    machine = _Machine()
    try:
        for count, (opcode, argument, _) in enumerate(pickletools.genops(data)):
            if count > _MAX_OPCODES:
                raise ValueError(f"it has more than {_MAX_OPCODES} opcodes")
            machine.step(opcode.name, argument)
        return machine.stack.pop()
    # A bad escape in a string is a warning, which the program may have made an error.
    except (LookupError, OverflowError, Warning):
        raise ValueError("its opcodes do not fit together") from None


class _Machine:
    def __init__(self) -> None:
        self.stack: list[Any] = []
        self._below_marks: list[list[Any]] = []
        self._memo: dict[int, Any] = {}

    def step(self, opcode: str, argument: Any) -> None:
        match opcode:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case "MARK":
                self._below_marks.append(self.stack)
                self.stack = []
            case "POP" if self.stack:
                self.stack.pop()
            case "POP" | "POP_MARK":
                self._marked()
            case "MEMOIZE":
                self._memo[len(self._memo)] = self.stack[-1]
            case "PUT" | "BINPUT" | "LONG_BINPUT":
                # Larger numbers can be chosen to share one hash.
                if not 0 <= argument < 1 << 32:
                    raise ValueError("a memo index is out of range")
                self._memo[argument] = self.stack[-1]
            case "APPEND":
                self._append(self._top(1))
            case "APPENDS" | "ADDITEMS":
                self._append(self._marked())
            case "SETITEM":
                self._set(self._top(2))
            case "SETITEMS":
                self._set(self._marked())
            case "DICT":
                flat = self._marked()
                self.stack.append({})
                self._set(flat)
            case "BUILD":
                state = self.stack.pop()
                self._object().state = state
            case _:
                value = self._make(opcode, argument)
                self.stack.append(value)

    def _make(self, opcode: str, argument: Any) -> Any:
        if opcode in _LITERALS:
            return argument
        if opcode in _CONSTANTS:
            return _CONSTANTS[opcode]
        if opcode in _TUPLES:
            return tuple(self._top(_TUPLES[opcode]))
        match opcode:
            case "GET" | "BINGET" | "LONG_BINGET":
                return self._memo[argument]
            case "DUP":
                return self.stack[-1]
            case "EMPTY_DICT":
                return {}
            case "EMPTY_LIST" | "EMPTY_SET":
                return []
            case "LIST" | "FROZENSET":
                return self._marked()
            case "TUPLE":
                return tuple(self._marked())
            case "GLOBAL":
                return _global(*argument.split(" ", 1))
            case "STACK_GLOBAL":
                return _global(*self._top(2))
            case "REDUCE" | "NEWOBJ":
                return Call(*self._top(2))
            case "NEWOBJ_EX":
                return Call(*self._top(3)[:2])
            case "INST":
                return Call(_global(*argument.split(" ", 1)), tuple(self._marked()))
            case "OBJ":
                callee, *arguments = self._marked()
                return Call(callee, tuple(arguments))
        raise ValueError(f"the opcode {opcode} refers to something outside it")

    def _top(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _marked(self) -> list[Any]:
        values, self.stack = self.stack, self._below_marks.pop()
        return values

    def _object(self) -> Call:
        if not isinstance(target := self.stack[-1], Call):
            raise ValueError("it changes something that is no object")
        return target

    def _append(self, values: list[Any]) -> None:
        if isinstance(target := self.stack[-1], list):
            target.extend(values)
        else:
            self._object()

    def _set(self, flat: list[Any]) -> None:
        target = self.stack[-1]
        items = target if isinstance(target, dict) else self._object().items
        for key, value in zip(flat[::2], flat[1::2], strict=True):
            if isinstance(key, str):
                items[key] = value


def _global(module: Any, name: Any) -> Global:
    if not (isinstance(module, str) and isinstance(name, str)):
        raise ValueError("a global's name is not text")
    return Global(module, name)
