//! `--label` and `--tag`, from a run to a ranking.

use std::collections::HashMap;

use serde_json::json;

use crate::command::*;
use crate::reports::{MARKUP, has_no_markup};

/// Sweeps in the folders `0` to `2`. The last has markup for its label and in a tag.
pub fn three_sweeps() -> Ran {
    let (sim, ran) = (Simulator::start(fixed(5, 1)), tokenlag("--version").run().exits(0));
    for (number, label) in ["small", "large", MARKUP].into_iter().enumerate() {
        retried(|| {
            let _ = std::fs::remove_dir_all(ran.path(&number.to_string()));
            ran.then(format!("sweep {} -c 1,2 -n 8 -o 4 --warmup 0 --out {number} --tag host=one", sim.url))
                .args(["--label", label, "--tag", &format!("batch={label}")])
                .run()
                .exits(0)
        });
    }
    ran
}

#[test]
fn labels_and_tags_are_saved_and_stay_text_in_every_format() {
    let ran = three_sweeps();
    let saved = ran.json("2/summary.json");
    assert_eq!(json!([saved["label"], saved["tags"]]), json!([MARKUP, {"batch": MARKUP, "host": "one"}]));
    for (line, column) in [("report 2", "label"), ("report 2/step-001", "label"), ("compare 0 1 2", "name")] {
        let _ = std::fs::remove_dir_all(ran.path("out"));
        let markdown = ran.then(format!("{line} --format markdown --out out")).run().exits(0).stdout;
        assert!(markdown.contains("&lt;img src=x onerror=alert(1)&gt;\\|\\[a\\](b)") && has_no_markup(&markdown));
        let html = ran.text("out/report.html");
        assert!(html.contains("=1+1&lt;/script&gt;&lt;img") && !html.contains("<img src=x"), "{line}");
        let csv = ran.then(format!("{line} --format csv")).run().exits(0).stdout;
        let rows: Vec<HashMap<String, String>> =
            csv::Reader::from_reader(csv.as_bytes()).deserialize().map(Result::unwrap).collect();
        assert!(rows.iter().any(|row| row[column] == format!("'{MARKUP}")), "{csv}");
        assert!(rows.iter().flat_map(HashMap::values).all(|cell| !cell.starts_with('=')), "{csv}");
    }
}

#[test]
fn a_comparison_names_its_sides_and_shows_only_what_differs_in_a_table() {
    let ran = three_sweeps();
    let markdown = ran.then("compare 0 renamed=1 2 --format markdown").run().exits(0).stdout;
    let (shown, folded) = markdown.split_once("<details>").unwrap();
    assert!(shown.contains("| name | rank |") && shown.contains("| renamed |"), "{shown}");
    assert!(folded.contains("| name | batch |") && folded.contains("The same for all: host = one"), "{folded}");
}

#[test]
fn a_tag_needs_a_value() {
    tokenlag("run localhost:1 --dry-run --tag batch").run().refuses(&["KEY=VALUE"]);
}
