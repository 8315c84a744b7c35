//! `tune` with real processes. Its choices are tested on a simulated clock, in the engine's tests.

use std::net::{SocketAddr, TcpListener, TcpStream};

use crate::command::*;
use crate::formats::validate;

/// A server with a child, both of which write down their ids. Its second argument says how it behaves.
const SERVER: &str = r#"sleep 600 & echo $! >> pids; echo $$ >> pids
case $2 in
  crash) echo "loading with $* and $SERVER_SECRET"; echo "CUDA out of memory" >&2; exit 7 ;;
  hang) echo "waiting for the other ranks"; wait ;;
  *) printf '%s\n' "$2" > mode; exec "$TOKENLAG" sim --port "$1" --ttft 5ms --tpot 1ms ;;
esac"#;
/// The cap ends each search at once.
const QUICK: &str = "--slo e2e=5s --percentile 50 --over concurrency --max-concurrency 2 -i 8 -o 2 --no-fit --out out";

fn tune_in(command: Tokenlag, address: SocketAddr, modes: &str) -> Tokenlag {
    let serve = format!("SERVER_SECRET=MARKaaaa1 /bin/sh server.sh {} {{mode}} --api-key MARKbbbb2", address.port());
    command
        .args(["--serve-cmd", &serve, "--try", &format!("mode={modes}")])
        .file("server.sh", SERVER)
        .env("TOKENLAG", env!("CARGO_BIN_EXE_tokenlag"))
        .env("PATH", "/usr/bin:/bin")
}

fn tune(address: SocketAddr, flags: &str, modes: &str) -> Tokenlag {
    tune_in(tokenlag(format!("tune {address} {QUICK} {flags}")), address, modes)
}

/// One that has exited stays listed until something reaps it.
fn alive(pids: &str) -> Vec<&str> {
    let state = |pid: &str| std::fs::read_to_string(format!("/proc/{pid}/stat")).ok();
    pids.lines().filter(|pid| state(pid).is_some_and(|own| !own.contains(") Z "))).collect()
}

#[test]
fn starts_that_crash_or_hang_are_recorded_and_no_process_or_secret_is_left() {
    let (address, odd) = (free_address(), "a b; touch spoiled $(id)");
    let ran = retried(|| tune(address, "--wait 10s", &format!("crash,hang,{odd}")).run().exits(0));
    let summary = ran.summary();
    let failure = |place: usize| summary["candidates"][place]["failure"].to_string();
    assert!(failure(0).contains("exit status: 7") && failure(0).contains("CUDA out of memory"), "{summary}");
    assert!(failure(1).contains("not ready") && failure(1).contains("waiting for the other ranks"), "{summary}");
    assert!(summary["launches"] == 3 && summary["best"]["settings"]["mode"] == odd && ran.text("mode").trim() == odd);
    assert!(summary["best"]["capacity"]["passed"] == 2.0 && ran.stdout.contains("CUDA out of memory"));
    assert_eq!((ran.text("pids").lines().count(), alive(&ran.text("pids"))), (6, Vec::new()));
    assert!(
        !ran.everything().contains("MARK") && !ran.path("spoiled").exists() && TcpStream::connect(address).is_err()
    );
    assert_eq!(validate(&ran.path("out")).1, [""; 0]);
    assert_eq!(ran.then("report out --json").run().exits(0).printed(), summary);
}

#[test]
fn no_signal_leaves_a_process_and_the_same_command_resumes() {
    let check = |(signal, status): (&str, Option<i32>)| {
        let address = free_address();
        let running = tune(address, "", "crash,hang").spawn();
        running.wait_for_lines("pids", 4);
        let pids = running.text("pids");
        assert_eq!(alive(&pids).len(), 2);
        running.signal(signal);
        let ran = match status {
            Some(status) => running.finish().exits(status),
            None => running.finish().was_killed(),
        };
        // After SIGKILL the server's guard is left to end it.
        wait_until(|| status.is_some() || alive(&pids).is_empty());
        assert_eq!(alive(&pids), [""; 0], "{signal}");
        let resumed =
            tune_in(ran.then(format!("tune {address} {QUICK} --wait 1s")), address, "crash,hang").run().exits(1);
        assert_eq!((resumed.text("pids").lines().count(), alive(&resumed.text("pids"))), (6, Vec::new()));
        tune_in(ran.then(format!("tune {address} {QUICK}")), address, "crash").run().refuses(&["another command"]);
    };
    // Each mostly waits for processes to end, so they go together.
    let signals = [("INT", Some(130)), ("TERM", Some(143)), ("HUP", Some(129)), ("KILL", None)];
    std::thread::scope(|scope| signals.map(|own| drop(scope.spawn(move || check(own)))));
}

#[test]
fn a_server_that_ignores_sigterm_is_killed() {
    let line = format!("tune {} {QUICK} --wait 1s --try a=1 --serve-cmd", free_address());
    let script = "/bin/sh -c 'trap \"\" TERM; echo $$ > pids; while sleep {a}; do :; done'";
    let ran = tokenlag(line).args([script]).env("PATH", "/usr/bin:/bin").run().exits(1);
    assert_eq!((ran.text("pids").lines().count(), alive(&ran.text("pids"))), (1, Vec::new()));
}

#[test]
fn nothing_is_started_on_a_port_that_answers_or_in_a_dry_run() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    tune(address, "", "a,b").run().refuses(&["already answers"]);
    let ran = tune(address, "--dry-run --budget 20m", "a,b").run().exits(0);
    assert!(
        ran.stdout.contains("2 combinations") && ran.stdout.contains(" b --api-key") && !ran.stdout.contains("MARK")
    );
    assert!(!ran.path("pids").exists() && !ran.path("out").exists());
    tune(free_address(), "--budget 2s", "a").run().refuses(&["--budget", "too short"]);
    let line = format!("tune {} {QUICK} --try a=1 --serve-cmd", free_address());
    tokenlag(line).args(["/no/such/program {a}"]).run().refuses(&["cannot start the program"]);
}

#[test]
#[ignore = "needs llama.cpp"]
fn real_llama_cpp_is_tuned_for_its_slots_and_batch_size() {
    let address = free_address();
    let serve = format!(
        "{} llama {} -np {{parallel}} -b {{batch-size}}",
        in_repository("scripts/serve").display(),
        address.port()
    );
    let flags =
        "--try parallel=1,4 --try batch-size=32,512 --slo e2e=4s --percentile 50 -i 36 -o 2 --budget 3m --out out";
    let mut command = tokenlag(format!("tune {address} {flags} --serve-cmd")).args([serve]);
    for (name, value) in
        std::env::vars().filter(|own| ["PATH", "HOME", "XDG_CACHE_HOME", "SERVERS_DIR"].contains(&own.0.as_str()))
    {
        command = command.env(&name, &value);
    }
    // Which is best, and whether the budget decides that, depend on the machine.
    let ran = command.run().with_any_status();
    let summary = ran.summary();
    println!("{}", ran.stdout);
    assert!(summary["best"]["settings"].is_object() && number(&summary["launches"]) >= 2.0, "{summary}");
    for start in ran.json("out/run.json")["starts"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|own| own["is_whole"] == true && own["failure"].is_null())
    {
        let settings = &summary["candidates"][number(&start["candidate"]) as usize]["settings"];
        let server = &ran.json(&format!("out/{}/step-001/run.json", start["folder"].as_str().unwrap()))["servers"][0];
        assert_eq!(server["settings"]["total_slots"], settings["parallel"]);
    }
    assert!(TcpStream::connect(address).is_err());
}
