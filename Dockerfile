# For those who build with Docker or Podman. `make release` writes an image without either.
FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target,sharing=locked \
    cargo build --release --locked --package capve-manager --bin manager \
    && cp target/release/manager /manager

# The C library and CA roots, with no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /manager /manager
USER 65532:65532
ENTRYPOINT ["/manager"]
