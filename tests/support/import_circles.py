"""A contract for `lint-imports`. Its `acyclic_siblings` overlooks a package's `__init__.py`."""

import graphlib

from importlinter import Contract, ContractCheck, fields, output


class AcyclicModules(Contract):
    skip_descendants = fields.ListField(subfield=fields.StringField(), default=[])

    def check(self, graph, verbose):
        skipped = {
            module for name in self.skip_descendants for module in graph.find_descendants(name)
        }
        imports = {m: graph.find_modules_directly_imported_by(m) for m in graph.modules - skipped}
        try:
            graphlib.TopologicalSorter(imports).prepare()
        except graphlib.CycleError as error:
            return ContractCheck(kept=False, metadata={"circle": error.args[1]})
        return ContractCheck(kept=True)

    def render_broken_contract(self, check):
        output.print_error(" -> ".join(reversed(check.metadata["circle"])))
