//! What can't start says why, once, with exit status 2.

use crate::command::*;

#[test]
fn an_unreachable_server_is_named() {
    let closed = free_address().to_string();
    for flags in ["", "--model m --no-probe"] {
        tokenlag(format!("run {closed} {flags}")).run().refuses(&["cannot reach", &closed]);
    }
}

#[test]
fn a_wrong_model_or_length_is_refused_before_any_load() {
    let sim = Simulator::start(fixed(1, 1));
    tokenlag(format!("run {} --model nope", sim.url)).run().refuses(&["404", "`nope`", "only sim"]);
    tokenlag(format!("run {} -i 262144 --no-probe", sim.url)).run().refuses(&["context holds 262,144"]);
    assert!(sim.log().is_empty());
}

#[test]
fn a_bad_flag_is_named() {
    for (flags, word) in [
        ("--concurency 2", "--concurrency"),
        ("-c 0", "--concurrency"),
        ("-r NaN", "--rate"),
        ("-r 1 -c 2", "cannot be used with"),
        ("-c 1,2", "sweep"),
        ("-d 5fortnights", "--duration"),
        ("--max-concurrency 2", "needs --rate"),
        ("-r 1 --arrival constant --burstiness 2", "gamma"),
        ("--extra-body [1]", "JSON object"),
        ("--slo ttft=450", "450ms"),
        ("--percentile 90", "need --slo"),
        ("--stream off --slo ttft=1s", "only e2e"),
        ("-d 1", "add --requests"),
    ] {
        tokenlag(format!("run --dry-run {flags}")).run().refuses(&[word]);
    }
}

#[test]
fn short_help_fits_a_screen_and_shows_examples() {
    for command in ["", "run", "sweep", "capacity", "ab", "watch", "report", "compare", "sim"] {
        let help = tokenlag(format!("{command} -h")).run().exits(0).stdout;
        assert!(help.lines().count() <= 42 && help.contains("Example"), "{help}");
    }
}

#[test]
fn other_tools_flag_names_give_the_same_plan() {
    let [ours, theirs] = [
        "localhost:1 -r 5 -n 3 -i 20 -o 7",
        "--base-url localhost:1 --request-rate 5 --num-prompts 3 --isl 20 --osl 7",
    ]
    .map(|flags| tokenlag(format!("run --dry-run {flags}")).run().exits(0).stdout);
    assert_eq!((ours.lines().count(), &ours), (3, &theirs));
}

#[test]
fn completions_and_the_man_page_know_every_command() {
    for line in ["completions bash", "completions zsh", "completions fish", "man"] {
        let text = tokenlag(line).run().exits(0).stdout.replace("\\-", "-").to_lowercase();
        assert!(
            ["selftest", "capacity", "max-regression", "start-at"].iter().all(|word| text.contains(word)),
            "{line}"
        );
    }
}
