import ast

import pytest
from hypothesis import given
from hypothesis import strategies as st

from distcl.plugins.method_code import fingerprint

SOURCE = 'def loss(x, weight=0.5):\n    return f"{x:>{weight}} of" if x else None\n'
TERMS = st.recursive(
    st.sampled_from(["0", "0.0", "False", "None", "''", "b''", "'a'", "x", "[]", "()", "{}"]),
    lambda inner: st.builds(
        str.format, st.sampled_from(["({} + {})", "[{}, {}]", "f({}, k={})", "x[{}:{}]"]), inner, inner
    ),
    max_leaves=3,
)


def test_comments_docstrings_and_layout_do_not_count():
    tidy = """
"A module."
def loss(  # why
  x, weight = .50,
):
  "A function."
  return f'{x:>{weight}} of' if (x) else None
"""
    assert fingerprint(tidy) == fingerprint(SOURCE)


@pytest.mark.parametrize(
    ("old", "new"), [("0.5", "0.6"), (" of", " in"), ("None", "0"), ("loss", "cost"), (":>", ":<")]
)
def test_any_other_edit_does(old, new):
    assert fingerprint(SOURCE.replace(old, new)) != fingerprint(SOURCE)


@given(st.lists(TERMS, min_size=20, max_size=40))
def test_different_programs_have_different_fingerprints(terms):
    programs = [f"y = {term}" for term in terms]
    assert len(set(map(fingerprint, programs))) == len({ast.dump(ast.parse(each)) for each in programs})


def test_it_is_the_same_in_every_release_and_python_version():
    assert fingerprint(SOURCE) == "e12fba07849c50d398f9b0c9add4faf8"
