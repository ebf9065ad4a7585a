"""Tables and arrays. Their libraries load in another process, since Ray would notice them here."""

import json
import os
import subprocess
import sys

import pytest

DATA_PACKAGES = os.environ.get("RAYAGENT_TEST_DATA_PACKAGES")
PROGRAM = """
import json, sys
import numpy as np, pandas as pd, pyarrow as pa
from rayagent.tools.output import to_result

sales = pd.DataFrame({"shop": ["b", "a", "b"], "year": [1, 1, 2], "sum": [5, 70, 4]})
results = {source: to_result(eval(source)) for source in json.load(sys.stdin)}
print(json.dumps({source: [each.status, each.text] for source, each in results.items()}))
"""
INSTANT = "2030-01-02T03:04:05.000000006"
SHOWN = {
    "sales": '{"shop":["b","a","b"],"year":[1,1,2],"sum":[5,70,4]}',
    "sales['sum']": "[5,70,4]",
    "sales.shop.value_counts()": '{"shop":["b","a"],"count":[2,1]}',
    "sales.groupby(['shop', 'year']).sum()": '{"shop":["a","b","b"],"year":[1,1,2],"sum":[70,5,4]}',
    "sales.set_index('shop')['sum']": '{"shop":["b","a","b"],"sum":[5,70,4]}',
    "sales[sales.shop == 'b'][['sum']]": '{"index":[0,2],"sum":[5,4]}',
    "sales[['year', 'year']]": '[["year",[1,1,2]],["year",[1,1,2]]]',
    "sales.groupby('shop').agg({'sum': ['max']})": (
        r'{"shop":["a","b"],"[\"sum\", \"max\"]":[70,5]}'
    ),
    "pd.Series([2**60 + 1, None], dtype='Int64')": f"[{2**60 + 1},null]",
    f"pd.DataFrame({{'at': pd.to_datetime(['{INSTANT}', None])}})": f'{{"at":["{INSTANT}",null]}}',
    "pd.Series([1], pd.period_range('2030-01', periods=1, freq='M'))": (
        '{"index":["2030-01"],"value":[1]}'
    ),
    "[pd.NaT, pd.NA, pd.Interval(0, 5)]": '[null,null,"(0, 5]"]',
    "pd.DataFrame({'error': ['timed out']})": '{"error":["timed out"]}',
    "pa.table([[1], ['x']], names=['z', 'a'])": '{"z":[1],"a":["x"]}',
    "pa.record_batch([[1], [2]], names=['id', 'id'])": '[["id",[1]],["id",[2]]]',
    "[pa.scalar(1), pa.array([None]), np.int64(2), np.eye(1)]": "[1,[null],2,[[1.0]]]",
    "np.array([(1, 'x')], dtype=[('z', int), ('a', 'U1')])": '{"z":[1],"a":["x"]}',
    f"np.array(['{INSTANT}'], dtype='datetime64[ns]')": f'["{INSTANT}"]',
    "np.array([5], dtype='timedelta64[ns]')": '["5 nanoseconds"]',
}


@pytest.mark.skipif(not DATA_PACKAGES, reason="RAYAGENT_TEST_DATA_PACKAGES names no folder.")
def test_tables_keep_their_labels_and_values():
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM],
        input=json.dumps(list(SHOWN)).encode(),
        env=os.environ | {"PYTHONPATH": DATA_PACKAGES},
        stdout=subprocess.PIPE,
        check=True,
    )
    assert json.loads(done.stdout) == {source: ["ok", text] for source, text in SHOWN.items()}
