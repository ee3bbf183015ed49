from pathlib import Path

import pandas as pd
import pytest

from incluster import Engine

TABLE = pd.DataFrame({"count": [2.5, 1, 2], "x": [0, 1, 9], "y": [0, 0, 9]})


@pytest.mark.parametrize("options", ["", "--batch 1"])
@pytest.mark.parametrize("name", ["p.csv", "comma.csv", "p.jsonl", "p.parquet"])
def test_weight_column_is_not_a_coordinate(cli, name, options):
    TABLE.to_csv("p.csv", index=False)
    TABLE.to_csv("comma.csv", index=False, sep=";", decimal=",")
    TABLE.to_json("p.jsonl", orient="records", lines=True)
    TABLE.to_parquet("p.parquet")
    assert cli(f"run {name} --eps 1.1 --weight count --db p.db {options}").labels == [0, 0, 1]
    with Engine.open("p.db") as engine:
        assert list(map(engine.get_weight, engine)) == [2.5, 1, 2]


@pytest.mark.parametrize("options", ["", "--batch 1"])
@pytest.mark.parametrize("weight", ["0", "-1", "1e999", "1e200", "null", "true", '"a"'])
def test_invalid_weight_names_line(cli, weight, options):
    for text in f"x,w\n0,1\n1,{weight}\n", f'\n{{"x":0,"w":1}}\n{{"x":1,"w":{weight}}}\n':
        result = cli(f"run - --eps 1 --weight w {options}", pipe=[text])
        assert result.status == 1
        assert "line 3: " in result.err


def test_database_stores_weight_column(cli):
    TABLE.to_csv("p.csv", index=False)
    cli("run p.csv --eps 1 --weight count --db p.db")
    assert cli("run - --db p.db", pipe=["y,count,x\n4,7,4\n"]).status == 0
    with Engine.open("p.db") as engine:
        assert list(map(engine.get_weight, engine)) == [2.5, 1, 2, 7]
        assert engine.attrs(3) == {}
    Path("p.csv").write_text(Path("p.csv").read_text().replace("2.0,", "3.0,"))
    assert "does not match the checkpoint" in cli("run p.csv --db p.db").err


def test_weights_count_in_dbscan_and_summaries(cli):
    TABLE.to_csv("p.csv", index=False)
    command = "run p.csv --eps 1.1 --method dbscan --min-samples 3 --weight count"
    assert cli(command).labels == [0, 0, -1]
    [summary] = cli(f"{command} --summary --json").json_lines
    assert (summary["size"], summary["weight"], summary["centroid_x"]) == (2, 3.5, pytest.approx(1 / 3.5))
