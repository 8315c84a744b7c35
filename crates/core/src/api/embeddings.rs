//! OpenAI's embeddings API.

use serde_json::{Value, json};

use super::description::{Description, Work};
use super::{BodyInput, pooling};

pub const DESCRIPTION: Description = pooling::described("embeddings", Work::Embedding, "/embeddings", body);

fn body(request: &BodyInput) -> Value {
    json!({"model": request.model, "input": pooling::inputs(request.messages)})
}
