//! The commands that a result offers next work as they are printed, and hold no secret.

use crate::command::*;

fn offered(ran: &Ran) -> Vec<Vec<String>> {
    let (_, next) = ran.stdout.rsplit_once("Next, ").unwrap();
    next.lines().skip(1).map(|line| shlex::split(line).unwrap()[1..].to_vec()).collect()
}

fn follow(ran: &Ran, command: &[String], shortening: &str) -> Ended {
    ran.then("").args(command).args(shortening.split_whitespace()).run()
}

#[test]
fn a_run_leads_to_a_sweep_a_search_and_a_count_of_replicas() {
    retried(|| {
        let sim = Simulator::start(fixed(5, 1));
        let run = tokenlag(format!("run {} -n 3 -i 40-50 -o 3 --api-key MARKaaaa1", sim.url)).run().exits(0);
        assert!(run.stdout.trim_start().starts_with("Half of the requests") && !run.everything().contains("MARK"));
        let sweep = follow(&run, &offered(&run)[0], "-c 1,2 -n 3").exits(0);
        let search = follow(&sweep, &offered(&sweep)[0], "--percentile 50 --max-rate 20 --budget 5s").exits(0);
        assert!(offered(&sweep)[0][0] == "capacity" && offered(&sweep)[0].contains(&"40-50".to_owned()));
        follow(&search, &offered(&search)[0], "").exits(0);
    });
}

#[test]
fn a_prediction_leads_to_a_fleet_and_to_the_run_that_confirms_it() {
    let model = in_repository("crates/tokenlag/tests/fixtures/model-format-2");
    let one_load = tokenlag("predict --rate 1").args([model]).run().exits(0);
    let capacity = follow(&one_load, &offered(&one_load)[0], "--slo ttft=1m,tpot=5s").exits(0);
    let fleet = follow(&capacity, &offered(&capacity)[0], "").exits(1);
    assert!(fleet.stdout.trim_start().starts_with("Run "), "{}", fleet.stdout);
    let commands = offered(&fleet);
    assert_eq!(Vec::from_iter(commands.iter().map(|words| words[0].as_str())), ["run", "fit", "predict"]);
    follow(&fleet, &commands[0], "--dry-run").exits(0);
}
