"""What an expression stands for, followed through imports, assignments, classes and calls of the whole project.

Nothing is run, and the order of statements is not looked at: a name means the first of its bindings that is known.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import libcst as cst

from briskmcp.cli.migrate.libraries import RETURNS, SAME_AS, Library, kind_of, library_of
from briskmcp.cli.migrate.meanings import Defined, Instance, Meaning, Outside, Package, Part
from briskmcp.cli.migrate.modules import Modules
from briskmcp.cli.migrate.scopes import Scopes
from briskmcp.cli.migrate.source import Source, walk
from briskmcp.cli.migrate.syntax import dotted, is_name, last_name, parameters_of, text_of

_WRAPPERS = ("Optional", "Annotated", "Union", "Final", "ClassVar")


def _first(meanings: Iterable[Meaning]) -> Meaning:
    return next((meaning for meaning in meanings if meaning is not None), None)


class Project:
    """`is_pinned_below(package, version)` says whether its dependencies rule out that version and all later ones."""

    def __init__(self, scopes: dict[Source, Scopes], is_pinned_below: Callable[[str, str], bool]) -> None:
        self.sources = list(scopes)
        self.scopes = scopes
        self.modules = Modules(scopes)
        self.is_pinned_below = is_pinned_below
        self._known: dict[object, Meaning] = {}
        self._members: dict[Source, list[tuple[cst.Attribute, Part, str]]] = {}
        self._open: set[object] = set()

    # Questions

    def meaning(self, source: Source, node: cst.CSTNode | None) -> Meaning:
        return None if node is None else self._once(node, lambda: self._meaning(source, node))

    def path(self, source: Source, node: cst.CSTNode | None) -> str:
        """The dotted name of what comes from another package; otherwise empty."""
        found = self.meaning(source, node)
        return found.path if isinstance(found, Outside) else ""

    def part(self, source: Source, node: cst.CSTNode | None) -> Part | None:
        found = self.meaning(source, node)
        return found if isinstance(found, Part) else None

    def made(self, source: Source, kind: str) -> Iterator[tuple[cst.Call, Part]]:
        """Each call that makes an old library's object of this kind."""
        for call in source.all(cst.Call):
            part = self.part(source, call)
            if part and part.path == kind and part.made_by is call and part.library is not Library.BRISKMCP:
                yield call, part

    def imports(self, source: Source) -> dict[cst.ImportAlias, str]:
        """Those from other packages, with their dotted names."""
        return {alias: path for alias in source.all(cst.ImportAlias) if (path := self.path(source, alias))}

    def members(self, source: Source) -> list[tuple[cst.Attribute, Part, str]]:
        """Each use of a member of a library's object: the node, the object, and a path such as `server.run`."""
        if source not in self._members:
            owners = ((node, self.part(source, node.value)) for node in source.all(cst.Attribute))
            self._members[source] = [
                (node, owner, f"{owner.path}.{node.attr.value}")
                for node, owner in owners
                if owner and not source.is_in_an_import(node)
                if not (owner.subclass and self.definition(owner.subclass, node.attr.value))
            ]
        return self._members[source]

    def old_members(self, source: Source) -> Iterator[tuple[cst.Attribute, Library, str]]:
        for node, owner, path in self.members(source):
            if owner.library is not Library.BRISKMCP:
                yield node, owner.library, path

    def old_calls(self, source: Source, *paths: str) -> Iterator[tuple[cst.Call, cst.Attribute, Library]]:
        """Each call of these methods of an old library's object, and its `object.method`."""
        for node, library, path in self.old_members(source):
            if path in paths and (call := source.call_of(node)) is not None:
                yield call, node, library

    def values_of(self, source: Source, node: cst.CSTNode | None) -> list[cst.BaseExpression]:
        """All that is assigned to a variable of this file."""
        bindings = self.scopes[source].find(node.value, node) if isinstance(node, cst.Name) else []
        return [value for target in bindings if (value := _assigned(source, target)) is not None]

    def keys_of(self, source: Source, mapping: cst.BaseExpression) -> list[cst.CSTNode] | None:
        """The keys that a dict is given in this file, as strings or keywords; None if it is made elsewhere."""
        keys: list[cst.CSTNode] = []
        for value in self.values_of(source, mapping) or [mapping]:
            if isinstance(value, cst.Dict):
                keys += [entry.key for entry in value.elements if isinstance(entry, cst.DictElement)]
            elif isinstance(value, cst.Call) and is_name(value.func, "dict"):
                keys += [arg.keyword for arg in value.args if arg.keyword]
            else:
                return None
        for use in source.uses(last_name(mapping), self.scopes[source].scope_of(mapping)):
            item, method = source.parents[use], source.member_of(use)
            if isinstance(item, cst.Subscript) and item.value is use:
                keys.append(getattr(item.slice[0].slice, "value", item))
            elif method and method.attr.value == "update" and (call := source.call_of(method)):
                for arg in call.args:
                    keys += [arg.keyword] if arg.keyword else self.keys_of(source, arg.value) or []
        return keys

    def lineage(self, of: Defined) -> list[Defined]:
        """A class and its bases in the project."""
        classes = [of]
        for own in classes:
            for base in getattr(own.node, "bases", ()):
                if isinstance(found := self.meaning(own.source, base.value), Defined) and found not in classes:
                    classes.append(found)
        return classes

    def outside_bases(self, of: Defined) -> list[str]:
        bases = [(own.source, base.value) for own in self.lineage(of) for base in getattr(own.node, "bases", ())]
        return [path for source, base in bases if (path := self.path(source, base))]

    def definition(self, of: Defined, name: str) -> tuple[Source, list[cst.CSTNode]] | None:
        """Where a class of the project, or a base of it there, binds a member."""
        for own in self.lineage(of):
            bound = self.scopes[own.source].bound[own.node]
            if bindings := [*bound.get(name, ()), *bound.get(f".{name}", ())]:
                return own.source, bindings
        return None

    def instance(self, of: Meaning, made_by: cst.Call | None = None) -> Meaning:
        own = of if isinstance(of, Defined) and isinstance(of.node, cst.ClassDef) else None
        for path in [of.path] if isinstance(of, Outside) else self.outside_bases(own) if own else []:
            if (kind := kind_of(path)) and (library := library_of(path)):
                return Part(library, kind, own, made_by)
        return own and Instance(own)

    # Following names

    def _once(self, key: object, work: Callable[[], Meaning]) -> Meaning:
        if key in self._known:
            return self._known[key]
        if key in self._open or len(self._open) > 60:
            return None
        self._open.add(key)
        try:
            found = self._known[key] = work()
        finally:
            self._open.remove(key)
        return found

    def _meaning(self, source: Source, node: cst.CSTNode) -> Meaning:
        match node:
            case cst.Name():
                return self._variable(source, node.value, node)
            case cst.Attribute():
                return self._member(self.meaning(source, node.value), node.attr.value)
            case cst.Call():
                return self._result(source, node)
            case cst.Subscript():
                generic = self.meaning(source, node.value)
                if isinstance(generic, Part):
                    return _further(generic, "[]")
                return generic if isinstance(generic, Outside | Defined) else None
            case cst.Await():
                return self.meaning(source, node.expression)
            case cst.NamedExpr():
                return self.meaning(source, node.value)
            case cst.IfExp():
                return _first(self.meaning(source, side) for side in (node.body, node.orelse))
            case cst.BooleanOperation():
                return _first(self.meaning(source, side) for side in (node.left, node.right))
            case cst.ImportAlias():
                return self._imported(source, node)
        return None

    def _variable(self, source: Source, name: str, at: cst.CSTNode) -> Meaning:
        bindings = self.scopes[source].find(name, at)
        return self._bound(source, bindings) if bindings else self._starred(source, name)

    def _starred(self, source: Source, name: str) -> Meaning:
        modules = [self.modules.imported_from(source, line) for line in source.all(cst.ImportFrom) if _is_star(line)]
        inside = (self._member(module, name) for module in modules if isinstance(module, Package))
        outside = (Outside(f"{m.path}.{name}") for m in modules if isinstance(m, Outside) and library_of(m.path))
        return self._once((source, name), lambda: _first(inside) or (_first(outside) if name[:1].isupper() else None))

    def _bound(self, source: Source, bindings: list[cst.CSTNode]) -> Meaning:
        found = [self._once((node,), functools.partial(self._binding, source, node)) for node in bindings]
        # `mcp = FastMCP()` may follow `import mcp.types`, and a failed import may be given a stand-in.
        return _first([*(meaning for meaning in found if isinstance(meaning, Part)), *found])

    def _binding(self, source: Source, node: cst.CSTNode) -> Meaning:
        parent = source.parents[node]
        if isinstance(node, cst.ImportAlias):
            return self.meaning(source, node)
        if isinstance(node, cst.FunctionDef) and any("property" in last_name(d.decorator) for d in node.decorators):
            return self._returned(Defined(source, node))
        if isinstance(node, cst.FunctionDef | cst.ClassDef):
            return Defined(source, node)
        if isinstance(node, cst.Param):
            return self._annotated(source, node.annotation) or self._passed(source, node)
        if isinstance(parent, cst.AsName):
            return self.part(source, getattr(source.parents[parent], "item", None))
        if isinstance(pair := source.parents.get(parent), cst.Tuple) and pair.elements[-1] is parent:
            parent = source.parents[pair]  # `for name, tool in tools.items()`
        if isinstance(parent, cst.For | cst.CompFor):
            if (whole := self.part(source, parent.iter)) and not whole.path.endswith("_tools"):
                return _further(whole, "[]")
            lists = [parent.iter, *self.values_of(source, parent.iter)]
            return _first(self.part(source, item.value) for found in lists for item in getattr(found, "elements", ()))
        found = self.meaning(source, _assigned(source, node))
        return found or self._annotated(source, getattr(parent, "annotation", None))

    def _annotated(self, source: Source, annotation: cst.Annotation | None) -> Meaning:
        return None if annotation is None else self._of_type(source, annotation.annotation, annotation)

    def _of_type(self, source: Source, hint: cst.CSTNode, at: cst.CSTNode) -> Meaning:
        if (text := text_of(hint)) is not None:
            try:
                return self._of_type(source, cst.parse_expression(text), at)
            except cst.ParserSyntaxError:
                return None
        if isinstance(hint, cst.BinaryOperation):
            return _first(self._of_type(source, side, at) for side in (hint.left, hint.right))
        if isinstance(hint, cst.Subscript):
            inner = [getattr(element.slice, "value", element) for element in hint.slice]
            hints = inner if last_name(hint.value) in _WRAPPERS else [hint.value]
            return _first(self._of_type(source, member, at) for member in hints)
        first, *others = dotted(hint).split(".")
        return self.instance(functools.reduce(self._member, others, self._variable(source, first, at)))

    # Modules

    def _imported(self, source: Source, alias: cst.ImportAlias) -> Meaning:
        line, name = source.parents[alias], dotted(alias.name)
        if isinstance(line, cst.ImportFrom):
            return self._member(self.modules.imported_from(source, line), name)
        return self.modules.find(source, name if alias.asname else name.partition(".")[0])

    def _member(self, owner: Meaning, name: str) -> Meaning:
        if isinstance(owner, Outside):
            return Outside(f"{owner.path}.{name}")
        if isinstance(owner, Package):
            found = None
            if (source := self.modules.source_of(owner)) is not None:
                bindings = self.scopes[source].bound[source.tree].get(name)
                found = self._bound(source, bindings) if bindings else self._starred(source, name)
            return found or self.modules.inside(owner, name)
        own = owner.of if isinstance(owner, Instance) else owner.subclass if isinstance(owner, Part) else owner
        if own is not None and (definition := self.definition(own, name)) and isinstance(own.node, cst.ClassDef):
            return self._bound(*definition) or self._given_as_field(own, name)
        return _further(owner, f".{name}") if isinstance(owner, Part) else None

    # Calls

    def _result(self, source: Source, call: cst.Call) -> Meaning:
        if is_name(call.func, "super") and (node := source.around(call, cst.ClassDef)):
            bases = (self.instance(self.meaning(source, base.value)) for base in node.bases)
            return _first(bases)
        if last_name(call.func) == "cast" and len(call.args) == 2:
            return self._of_type(source, call.args[0].value, call) or self.meaning(source, call.args[1].value)
        callee = self.meaning(source, call.func)
        if isinstance(callee, Part):
            return _further(callee, "()")
        if isinstance(callee, Defined) and isinstance(callee.node, cst.FunctionDef):
            return self._returned(callee)
        if isinstance(callee, Outside) and (library := library_of(callee.path)):
            owner, _, name = callee.path.rpartition(".")
            if name in RETURNS or name.startswith("from_") or name == "as_proxy":
                return Part(library, RETURNS[name]) if name in RETURNS else self.instance(Outside(owner))
        return self.instance(callee, call)

    def _returned(self, function: Defined) -> Meaning:
        source, node = function.source, function.node
        assert isinstance(node, cst.FunctionDef)

        def work() -> Meaning:
            exits = [line for line in walk(node.body) if isinstance(line, cst.Return | cst.Yield)]
            own = (getattr(line, "value", None) for line in exits if source.around(line, cst.FunctionDef) is node)
            return _first(self.meaning(source, value) for value in own) or self._annotated(source, node.returns)

        return self._once((node, "()"), work)

    @functools.cached_property
    def _calls(self) -> dict[str, list[tuple[Source, cst.Call]]]:
        """By the name of what is called, which an import may have changed."""
        calls = defaultdict(list)
        for source in self.sources:
            aliases = {last_name(a.asname.name): last_name(a.name) for a in source.all(cst.ImportAlias) if a.asname}
            for call in source.all(cst.Call):
                name = last_name(call.func)
                calls[aliases.get(name, name)].append((source, call))
        return calls

    def callers(self, function: Defined) -> Iterator[tuple[Source, cst.Call]]:
        """Its calls, with those of its name on what is not known, such as the modules in a list."""
        for source, call in self._calls.get(function.node.name.value, ()):
            callee = self.meaning(source, call.func)
            if callee == function or (callee is None and isinstance(call.func, cst.Attribute)):
                yield source, call

    def _given_as_field(self, owner: Defined, name: str) -> Meaning:
        given = ((source, call.args) for source, call in self.callers(owner))
        return _first(self.part(source, a.value) for source, args in given for a in args if is_name(a.keyword, name))

    def _passed(self, source: Source, parameter: cst.Param) -> Meaning:
        """What callers give for a parameter that has no type."""
        function = source.parents[source.parents[parameter]]
        if not isinstance(function, cst.FunctionDef) or parameter not in (parameters := parameters_of(function)):
            return None
        place, name = parameters.index(parameter), parameter.name.value
        callers = [*self.callers(Defined(source, function))] if function.name.value != "__init__" else []
        if (owner := self.scopes[source].owner_of(function)) is not None:
            if place == 0:
                return Defined(source, owner) if name == "cls" else self.instance(Defined(source, owner))
            place -= 1
            if function.name.value == "__init__":
                callers = [*self.callers(Defined(source, owner)), *self.callers(Defined(source, function))]
        for caller, call in callers:
            for index, arg in enumerate(call.args):
                is_it = arg.keyword.value == name if arg.keyword else index == place and not arg.star
                if is_it and isinstance(found := self.meaning(caller, arg.value), Part | Instance):
                    return found
        return None


def _further(part: Part, step: str) -> Part:
    path = part.path + step
    return Part(part.library, SAME_AS.get(path, path), made_by=part.made_by)


def _assigned(source: Source, target: cst.CSTNode) -> cst.BaseExpression | None:
    parent = source.parents[target]
    if isinstance(parent, cst.AssignTarget):
        parent = source.parents[parent]
    return parent.value if isinstance(parent, cst.Assign | cst.AnnAssign | cst.NamedExpr) else None


def _is_star(line: cst.ImportFrom) -> bool:
    return isinstance(line.names, cst.ImportStar)
