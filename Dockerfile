# One image with both programs. `e2e/build-image` packs the same layout where there is no Docker.
FROM docker.io/library/rust:1.100-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked -p toji -p toji-operator && \
    install -D -t /out target/release/toji target/release/toji-operator

# The C library and CA certificates, and no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /out/ /usr/local/bin/
USER 65532:65532
EXPOSE 9010 9020
ENTRYPOINT ["/usr/local/bin/toji"]
