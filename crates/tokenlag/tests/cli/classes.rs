//! Classes with their own model, API, dataset and limits.

use serde_json::json;
use tokenlag_sim::server::Config;

use crate::command::*;

const MIX: &str = r#"
[class.chat]
input = 40
output = 3
slo = "ttft=1m,tpot=1m"

[class.tuned]
model = "lora"
dataset = "rows.txt"
output = 2

[class.embed]
api = "embeddings"
batch = 4
input = 20
e2e = "1ms"
"#;

#[test]
fn each_goes_to_its_own_model_and_route_and_has_its_own_verdict() {
    let simulator = Simulator::start(Config { adapters: vec!["lora".to_owned()], ..fixed(5, 1) });
    retried(|| {
        let line = format!("run {} --out out --config mix/c.toml -n 60 --slo e2e=2m --percentile 50", simulator.url);
        let ran = tokenlag(line).file("mix/c.toml", MIX).file("mix/rows.txt", "one two\n".repeat(60)).run().exits(1);
        let summary = ran.summary();
        let position = |name: &str| {
            summary["by_class"].as_array().unwrap().iter().position(|class| class["name"] == name).unwrap()
        };
        for (name, verdict, limits, model, tokens) in
            [("chat", "pass", 2, "sim", 40), ("tuned", "pass", 1, "lora", 4), ("embed", "fail", 1, "sim", 80)]
        {
            let slo = &summary["by_class"][position(name)]["slo"];
            assert_eq!((&slo["verdict"], slo["limits"].as_array().unwrap().len()), (&json!(verdict), limits), "{name}");
            let records: Vec<_> =
                ran.records().into_iter().filter(|record| record["class"] == position(name)).collect();
            assert_eq!(slo["limits"][0]["count"], records.len());
            assert!(
                records.iter().all(|record| record["model"] == model && record["input_tokens"] == tokens),
                "{name}"
            );
        }
        assert!(summary["by_url"].is_null() && ran.stdout.contains("embed P50 end-to-end time"), "{}", ran.stdout);

        // Both the saved settings and `run.json` alone repeat it.
        let again = ran.then("run --config out --out again").run().exits(1).json("again/summary.json");
        std::fs::remove_file(ran.path("out/settings.toml")).unwrap();
        let once_more = ran.then("run --config out --out more").run().exits(1).json("more/summary.json");
        for repeat in [again, once_more] {
            assert_eq!(
                (&repeat["slo"]["description"], &repeat["lengths"]["input"]),
                (&summary["slo"]["description"], &summary["lengths"]["input"])
            );
        }
    });
}

#[test]
fn a_class_that_cannot_work_is_named() {
    for (class, words) in [
        ("e:api=embeddings,ttft=1s", ["`e`", "no TTFT"]),
        ("c:batch=2", ["`c`", "api=embeddings"]),
        ("c:dataset=gone.txt", ["`c`", "gone.txt"]),
        ("c:modle=a", ["`modle`", "model"]),
    ] {
        tokenlag(format!("run --dry-run --class {class}")).run().refuses(&words);
    }
}

#[test]
fn one_with_no_limit_of_its_own_must_still_succeed() {
    let simulator = Simulator::start(fixed(5, 1));
    retried(|| {
        let classes = "--class chat:output=2 --class embed:api=embeddings,input=20";
        let line = format!("run {} --out out -n 60 --slo ttft=1m --percentile 50 {classes}", simulator.url);
        let ran = tokenlag(line).run().exits(0);
        let fail = |record: &mut serde_json::Value| {
            if record["class"] == 1 {
                (record["outcome"], record["http_status"]) = (json!("http_error"), json!(400));
            }
            format!("{record}\n")
        };
        std::fs::write(ran.path("out/requests.jsonl"), ran.records().iter_mut().map(fail).collect::<String>()).unwrap();
        let verdicts = ran.then("report out --json").run().exits(1).printed()["by_class"].take();
        assert_eq!([0, 1].map(|class| verdicts[class]["slo"]["verdict"].clone()), ["pass", "fail"]);
    });
}

#[test]
fn the_long_rows_of_its_dataset_are_counted_and_leave_its_share_as_it_is() {
    let line =
        "run --dry-run -n 400 --context-tokens 200 --too-long skip --class a:dataset=a.txt,output=2 --class b:input=50";
    let rows = format!("short\n{}", format!("{}\n", "long ".repeat(400)).repeat(9));
    let ran = tokenlag(format!("{line} --json")).file("a.txt", rows).run().exits(0);
    assert!(ran.stderr.contains("9 of 10 rows need more than the context"), "{}", ran.stderr);
    let short = ran.stdout.lines().filter(|line| line.contains(r#""output_tokens":2"#)).count();
    assert!((160..240).contains(&short), "{short}\n{}", ran.stdout);
}
