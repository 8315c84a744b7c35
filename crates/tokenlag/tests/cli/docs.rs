//! Runs the commands of the README and the docs, cut short, with simulators in place of their servers.

use std::path::PathBuf;

use crate::command::*;
use crate::formats::validate;
use crate::prediction::slow_batching;

fn pages() -> impl Iterator<Item = (PathBuf, String)> {
    let paths = files_under(&in_repository("docs")).into_iter().chain([in_repository("README.md")]);
    paths.filter(|path| path.extension().is_some_and(|kind| kind == "md")).map(|path| {
        let text = std::fs::read_to_string(&path).unwrap();
        (path, text)
    })
}

/// The flags that make a command end soon, or keep it from a host that is not ours. `None` if another test runs it.
fn shortening(command: &str, line: &str) -> Option<&'static str> {
    let names_another_host = line.contains("https://") || line.contains("llm-server");
    Some(match command {
        "demo" | "selftest" => return None,
        "headroom" if line.contains("--listen") || line.contains("--prometheus") => return None,
        "headroom" => "--duration 2s",
        "run" if names_another_host => "--dry-run --requests 3",
        _ if names_another_host => panic!("only `run` can be tried without its server: {line}"),
        "sweep" if line.contains("my-sweep") => "--requests 12 --output-tokens 8",
        "run" | "sweep" | "ab" => "--requests 2 --warmup 0",
        // A median is proved by few requests, and the cap keeps the load from the other tests' cores.
        "capacity" if line.contains("--over concurrency") => "--budget 5s --percentile 50 --max-concurrency 2",
        "capacity" if line.contains("--trace") => "--budget 2s",
        "capacity" => "--budget 5s --percentile 50 --max-rate 20",
        "fit" if line.contains("localhost") => "--budget 12s",
        // So short a fit has wide ranges, and these keep its verdict clear of them.
        "predict" if line.contains("--slo") && line.contains("--rate") => "--slo ttft=1m,tpot=5s --replicas 200",
        "predict" if line.contains("--slo") => "--slo ttft=1m,tpot=5s",
        "tune" if line.contains("--dry-run") => "",
        "tune" => "--dry-run",
        "watch" => "--every 100ms --requests 2",
        "sim" => "--port 0 --log sim.jsonl",
        _ => "",
    })
}

/// The commands that do not exit with 0. Cut short, these have too few requests to decide their limits.
const UNDECIDED: [&str; 14] = [
    "sweep localhost:8000 --concurrency 1,2,4,8,16,32 --duration 20s",
    "sweep --config batch-4",
    "run localhost:8000 --rate 20 --class",
    "run localhost:8000 --rate 5 --duration 2m --slo",
    "report judged --slo",
    "compare before after --max-regression",
    "compare before candidate --max-regression",
    "ab --vary url=localhost:8000,localhost:8001 --concurrency 4 --max-regression",
    "watch localhost:8000 localhost:8001 --every 5m --slo",
    "capacity localhost:8000 --trace gateway.jsonl",
    "run localhost:8000 --trace gateway.jsonl --speed 2 --slo",
    "report week",
    "run --config chat.toml",
    "run --config monday",
];

fn status_of(line: &str) -> i32 {
    match line {
        _ if line.starts_with("sim ") => 130,
        // The simulators have no traffic.
        _ if line.starts_with("headroom ") => 3,
        _ if UNDECIDED.iter().any(|start| line.starts_with(start)) => 3,
        _ => 0,
    }
}

/// Returns how many commands ran. A block that follows "`name`:" is a file for the later ones.
fn follow(page: &str) -> usize {
    // The wait is long beside the delays that the other pages' commands cause.
    let (sims, batching) = ([(); 2].map(|()| Simulator::start(fixed(150, 1))), slow_batching(32));
    let (quick, exporter) = (Simulator::start(fixed(5, 1)), crate::gpus::exporter());
    let hosts = [("localhost:8000", &sims[0].url), ("localhost:8001", &sims[1].url), ("localhost:9400", &exporter.url)];
    let with_sims = |text: &str| hosts.iter().fold(text.to_owned(), |text, (host, url)| text.replace(host, url));
    let (home, mut count) = (tokenlag("--version").run().exits(0), 0);
    let entries = || home.path("").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect::<Vec<_>>();
    let parts: Vec<&str> = page.split("```").collect();
    for pair in parts.chunks_exact(2) {
        let (language, block) = pair[1].split_once('\n').unwrap();
        if let Some((_, name)) = pair[0].strip_suffix("`:\n\n").and_then(|before| before.rsplit_once('`')) {
            std::fs::write(home.path(name), with_sims(block)).unwrap();
        }
        let block = block.replace("\\\n", "");
        for line in block.lines().filter(|_| language == "sh").filter_map(|line| line.strip_prefix("tokenlag ")) {
            // A fit needs a server that works in steps. A short search, and the many questions that --verify asks of
            // an idle server, need one that answers quickly.
            let typed = match line {
                _ if line.starts_with("fit ") || line.contains("my-sweep") => {
                    line.replace("localhost:8000", &batching.url)
                }
                _ if line.starts_with("capacity ") || line.contains("--verify") || line.contains("before/1") => {
                    with_sims(&line.replace("localhost:8000", &quick.url))
                }
                _ => with_sims(line),
            };
            let words = shlex::split(typed.split(" > ").next().unwrap()).unwrap();
            let Some(flags) = shortening(&words[0], line) else { continue };
            println!("tokenlag {line}");
            let earlier = entries();
            let ran = retried(|| {
                for spoiled in entries().iter().filter(|entry| !earlier.contains(entry)) {
                    std::fs::remove_dir_all(spoiled).unwrap();
                }
                let running = home.then("").args(&words).args(flags.split_whitespace()).spawn();
                if words[0] == "sim" {
                    wait_until(|| home.path("sim.jsonl").exists());
                    running.signal("INT");
                }
                running.finish().exits(status_of(line))
            });
            assert!(!ran.stdout.is_empty() && !ran.stdout.contains("No request succeeded"), "{line}\n{}", ran.stdout);
            count += 1;
        }
    }
    assert_eq!(validate(&home.path("")).1, [""; 0]);
    count
}

#[test]
fn every_command_works_and_writes_what_the_schemas_say() {
    // The pages mostly wait for their servers, so they go together.
    let threads: Vec<_> = pages().map(|(_, page)| std::thread::spawn(move || follow(&page))).collect();
    assert!(threads.into_iter().map(|thread| thread.join().unwrap()).sum::<usize>() >= 35);
}

#[test]
fn every_link_and_flag_exists() {
    let help = tokenlag("man").run().exits(0).stdout.replace("\\-", "-");
    for (path, page) in pages() {
        for link in page.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next()) {
            assert!(path.with_file_name(link).exists(), "{}: {link}", path.display());
        }
        // This page names other tools' flags.
        if !path.ends_with("other-tools.md") {
            // So does the output that a page shows.
            let own = String::from_iter(page.split("```").filter(|part| !part.starts_with("text\n")));
            for flag in own.split("`--").skip(1).filter_map(|rest| rest.split(['`', ' ']).next()) {
                assert!(help.contains(&format!("--{flag}")), "{}: --{flag}", path.display());
            }
        }
    }
}
