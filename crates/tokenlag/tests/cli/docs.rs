//! Runs the commands of the README and the docs, cut short, with simulators in place of their servers.

use std::path::PathBuf;

use crate::command::*;
use crate::formats::validate;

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
        "run" if names_another_host => "--dry-run --requests 3",
        _ if names_another_host => panic!("only `run` can be tried without its server: {line}"),
        "run" | "sweep" | "ab" => "--requests 2 --warmup 0",
        "capacity" => "--budget 2s",
        "watch" => "--every 100ms --requests 2",
        "sim" => "--port 0 --log sim.jsonl",
        _ => "",
    })
}

/// Returns how many commands ran. A block that follows "`name`:" is a file for the later ones.
fn follow(page: &str) -> usize {
    let (mut ran, mut count) = (tokenlag("--version").run(), 0);
    let parts: Vec<&str> = page.split("```").collect();
    for pair in parts.chunks_exact(2) {
        let (language, block) = pair[1].split_once('\n').unwrap();
        if let Some((_, name)) = pair[0].strip_suffix("`:\n\n").and_then(|before| before.rsplit_once('`')) {
            std::fs::write(ran.path(name), block).unwrap();
        }
        for line in block.lines().filter(|_| language == "sh").filter_map(|line| line.strip_prefix("tokenlag ")) {
            let words = shlex::split(line.split(" > ").next().unwrap()).unwrap();
            let Some(flags) = shortening(&words[0], line) else { continue };
            let running = ran.then("").args(&words).args(flags.split_whitespace()).spawn();
            if words[0] == "sim" {
                wait_until(|| ran.path("sim.jsonl").exists());
                running.signal("INT");
            }
            ran = running.finish();
            // So few requests may leave a verdict undecided.
            let allowed: &[i32] = if words[0] == "sim" { &[130] } else { &[0, 1, 3] };
            assert!(ran.status.is_some_and(|status| allowed.contains(&status)), "{line}\n{}", ran.stderr);
            assert!(!ran.stdout.is_empty() && !ran.stdout.contains("No request succeeded"), "{line}\n{}", ran.stdout);
            count += 1;
        }
    }
    assert_eq!(validate(&ran.path("")).1, [""; 0]);
    count
}

#[test]
fn every_command_works_and_writes_what_the_schemas_say() {
    let sims = [(); 2].map(|()| Simulator::start(fixed(5, 1)));
    let with_sims = |page: String| page.replace("localhost:8000", &sims[0].url).replace("localhost:8001", &sims[1].url);
    assert!(pages().map(|(_, page)| follow(&with_sims(page))).sum::<usize>() >= 35);
}

#[test]
fn every_link_and_flag_exists() {
    let help = tokenlag("man").run().stdout.replace("\\-", "-");
    for (path, page) in pages() {
        for link in page.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next()) {
            assert!(path.with_file_name(link).exists(), "{}: {link}", path.display());
        }
        // This page names other tools' flags.
        if !path.ends_with("other-tools.md") {
            for flag in page.split("`--").skip(1).filter_map(|rest| rest.split(['`', ' ']).next()) {
                assert!(help.contains(&format!("--{flag}")), "{}: --{flag}", path.display());
            }
        }
    }
}
