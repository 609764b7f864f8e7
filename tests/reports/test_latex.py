from livestock_vision.reports.latex import format_latex_table
from livestock_vision.reports.tables import Table


def test_format_latex_table_escapes_special_characters():
    latex = format_latex_table(Table(["Model"], [["[\\input{x} $^~\n#"]]))
    assert r"{[}\textbackslash{}input\{x\} \$\textasciicircum{}\textasciitilde{} \# \\" in latex
