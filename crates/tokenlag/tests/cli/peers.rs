//! Command lines that were written for other tools.

use crate::command::*;

#[test]
fn each_flag_that_we_lack_gets_our_equivalent_at_once() {
    tokenlag("run localhost:1 --dry-run --ignore-eos --goodput ttft:500 --dataset-name=random").run().refuses(&[
        "--ignore-eos: leave it out",
        "--goodput: use --slo",
        "--dataset-name: ",
    ]);
    tokenlag("bench serve --backend vllm").run().refuses(&["tokenlag run URL", "use --api"]);
}

#[test]
fn an_infinite_rate_is_a_closed_loop_here() {
    tokenlag("run --base-url localhost:1 --dry-run --request-rate inf").run().refuses(&["use --concurrency N"]);
}
