"""YAML within the size and depth limits. Import it where it is used: ruamel is slow to load."""

import io
import json
from functools import partial

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.representer import SafeRepresenter

from cotal.wire import limits
from cotal.wire.errors import CotalError
from cotal.workspace.documents import Document, Keys, too_deep_error
from cotal.workspace.files import check_size

_TAG = "tag:yaml.org,2002:"
_PLAIN_TAGS = {_TAG + name for name in ("map", "seq", "str", "int", "float", "bool", "null", "merge")}


def parse_yaml(text: str, label: str, *, typed_keys: frozenset[str] | None = None) -> Document:
    """Parses one document. With `typed_keys`, a top-level scalar under any other key stays as it was written."""
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = limits.FILE_DEPTH + 1  # ruamel counts the scalar at the bottom
    yaml.composer.warn_double_anchors = False  # YAML allows an anchor's name to be used again
    try:
        root = yaml.compose(text)
        if root is None:
            return Document(label, {})
        _Survey(label).measure(root, 0)
        if typed_keys is not None and isinstance(root, MappingNode):
            for key, value in root.value:
                if key.value not in typed_keys and isinstance(value, ScalarNode):
                    value.tag = _TAG + "str"
        data = yaml.constructor.construct_document(root)
        json.dumps(data, ensure_ascii=False, allow_nan=False).encode()  # what cannot go on the wire stops here
    except MaxDepthExceededError:
        raise too_deep_error(label) from None
    except MarkedYAMLError as error:
        mark = error.context_mark if "end" in str(error.problem) and error.context_mark else error.problem_mark
        raise CotalError(
            f"{label}:{mark.line + 1}: This is not valid YAML ({str(error.problem)[:100]}): "
            "indent with spaces, and quote any value that starts with * or > or has a colon in it."
        ) from None
    except YAMLError:
        raise CotalError(f"{label} has a control character in it: remove it, and save the file as UTF-8.") from None
    except (ValueError, KeyError, IndexError, OverflowError, AssertionError):  # ruamel's own, for `!!int x` and such
        raise CotalError(f"{label} has a number, escape or tagged value that is out of range: quote it.") from None
    return Document(label, data, partial(_line_of, root))


class _Representer(SafeRepresenter):
    def represent_text(self, text: str) -> ScalarNode:
        """Double-quotes what needs escapes. Otherwise a line break such as U+0085 would read back as a space."""
        return ScalarNode(_TAG + "str", text, style=None if text.isprintable() else '"')


_Representer.add_representer(str, _Representer.represent_text)


def dump_yaml(data: dict[str, object]) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer = _Representer
    yaml.width = limits.FILE_BYTES
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.representer.ignore_aliases = lambda _data: True
    yaml.representer.default_flow_style = False
    text = io.StringIO()
    yaml.dump(data, text)
    return text.getvalue()


class _Survey:
    """Measures a document as if its aliases were written out, visiting each node once."""

    def __init__(self, label: str) -> None:
        self._label = label
        self._known: dict[int, tuple[int, int]] = {}

    def measure(self, node: Node, above: int) -> tuple[int, int]:
        """Returns the size and the depth of `node`, which has `above` collections around it."""
        if id(node) not in self._known:
            self._known[id(node)] = self._visit(node, above)
        size, depth = self._known[id(node)]
        if above + depth > limits.FILE_DEPTH:
            raise too_deep_error(self._label)
        check_size(size, f"{self._label}, with its aliases written out,")
        return size, depth

    def _visit(self, node: Node, above: int) -> tuple[int, int]:
        if node.tag in (_TAG + "timestamp", _TAG + "value"):
            node.tag = _TAG + "str"
        if node.tag not in _PLAIN_TAGS:
            raise self._error(node, "YAML tags are not supported: remove the tag, or quote the value.")
        if isinstance(node, ScalarNode):
            return len(node.value) + 1, 0
        if above >= limits.FILE_DEPTH:  # also ends an alias that contains itself
            raise too_deep_error(self._label)
        children = node.value
        if isinstance(node, MappingNode):
            self._check_keys(node)
            children = [child for pair in node.value for child in pair]
        measures = [self.measure(child, above + 1) for child in children]
        return 1 + sum(size for size, _ in measures), 1 + max((depth for _, depth in measures), default=0)

    def _check_keys(self, node: MappingNode) -> None:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, ScalarNode):
                raise self._error(key, "A key must be plain text: quote the value if it starts with { or [.")
            if key.value in seen:
                raise self._error(key, "This key appears twice: keep one.")
            seen.add(key.value)
            if key.tag != _TAG + "merge":
                key.tag = _TAG + "str"  # a channel may be called 2024, and an agent null

    def _error(self, node: Node, message: str) -> CotalError:
        return CotalError(f"{self._label}:{node.start_mark.line + 1}: {message}")


def _line_of(node: Node, keys: Keys) -> int:
    """Finds the line of the value under `keys`, or of the nearest thing around it that was written."""
    line: int = node.start_mark.line
    for wanted in keys:
        if isinstance(node, MappingNode):
            found = [(key, value) for key, value in node.value if key.value == wanted]
        else:
            items = [] if isinstance(node, ScalarNode) else node.value
            found = [(item, item) for index, item in enumerate(items) if index == wanted]
        if not found:
            break
        line, node = found[-1][0].start_mark.line, found[-1][1]
    return line + 1
