# From the repository's root: docker build -f deploy/Dockerfile -t tokenlag:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock README.md ./
COPY crates crates
RUN cargo build --release --locked

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/*
COPY --from=build /source/target/release/tokenlag /usr/local/bin/
USER 65532
ENTRYPOINT ["tokenlag"]
