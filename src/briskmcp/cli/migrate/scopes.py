"""Where each name of a file is bound."""

from collections import defaultdict
from collections.abc import Iterator

import libcst as cst

from briskmcp.cli.migrate.source import Source
from briskmcp.cli.migrate.syntax import dotted, is_name, last_name, parameters_of

_SCOPES = (cst.Module, cst.ClassDef, cst.FunctionDef, cst.Lambda)

Bindings = dict[str, list[cst.CSTNode]]


class Scopes:
    """A binding is an import's alias, a definition, a parameter, or the target of an assignment or a loop."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.bound: dict[cst.CSTNode, Bindings] = defaultdict(lambda: defaultdict(list))
        declared = source.all(cst.Global)
        self._global = {(self.scope_of(line), item.name.value) for line in declared for item in line.names}
        for alias in source.all(cst.ImportAlias):
            self._bind(alias, local_name(alias))
        for function in source.all(cst.FunctionDef):
            self._bind(function, function.name.value)
        for own in source.all(cst.ClassDef):
            self._bind(own, own.name.value)
        for parameter in source.all(cst.Param):
            self.bound[source.parents[source.parents[parameter]]][parameter.name.value].append(parameter)
        for name in source.all(cst.Name):
            parent = source.parents[name]
            follows_as = isinstance(parent, cst.AsName) and not isinstance(source.parents[parent], cst.ImportAlias)
            if follows_as or source.is_assigned(name):
                self._bind(name, name.value)
        for attribute in source.all(cst.Attribute):
            owner = source.around(attribute, cst.ClassDef) if is_name(attribute.value, "self", "cls") else None
            if owner is not None and source.is_assigned(attribute):
                self.bound[owner][f".{attribute.attr.value}"].append(attribute)

    def _bind(self, node: cst.CSTNode, name: str) -> None:
        scope = self.scope_of(node)
        self.bound[self._source.tree if (scope, name) in self._global else scope][name].append(node)

    def _scopes_around(self, node: cst.CSTNode) -> Iterator[cst.CSTNode]:
        for outer in self._source.ancestors(node):
            # Decorators, defaults and bases belong to the scope around their definition.
            if isinstance(outer, cst.Module) or (isinstance(outer, _SCOPES) and outer.body is node):
                yield outer
            node = outer

    def scope_of(self, node: cst.CSTNode) -> cst.CSTNode:
        return next(self._scopes_around(node))

    def find(self, name: str, at: cst.CSTNode) -> list[cst.CSTNode]:
        for depth, scope in enumerate(self._scopes_around(at)):
            if (depth == 0 or not isinstance(scope, cst.ClassDef)) and (found := self.bound[scope].get(name)):
                return found
        return []

    def everywhere(self, name: str) -> list[cst.CSTNode]:
        return [binding for bindings in self.bound.values() for binding in bindings.get(name, ())]

    def owner_of(self, function: cst.FunctionDef) -> cst.ClassDef | None:
        """Its class, if its first parameter is that or an instance."""
        scope = self.scope_of(function)
        is_static = any(last_name(decorator.decorator) == "staticmethod" for decorator in function.decorators)
        return scope if isinstance(scope, cst.ClassDef) and parameters_of(function) and not is_static else None


def local_name(alias: cst.ImportAlias) -> str:
    return last_name(alias.asname.name) if alias.asname else dotted(alias.name).partition(".")[0]
