"""Rules for the shape of the whole source, which ruff and the import layers cannot state."""

import graphlib

import grimp


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph("cotal", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(graphlib.TopologicalSorter(imports).static_order())  # a CycleError names the modules
    assert order.index("cotal.wire.errors") < order.index("cotal.cli.dispatch")
