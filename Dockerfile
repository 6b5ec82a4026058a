FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY crates crates
# Naming the target keeps the flag away from procedural macros, which cannot be static.
RUN target="$(rustc --print host-tuple)" \
 && RUSTFLAGS="-C target-feature=+crt-static" cargo build --release --locked --target "$target" \
 && install -D "target/$target/release/squall" /image/squall \
 && install -D -m 0644 /etc/ssl/certs/ca-certificates.crt /image/etc/ssl/certs/ca-certificates.crt \
 && mkdir /empty

FROM scratch
COPY --from=build /image/ /
COPY --from=build --chown=65532:65532 /empty /state
ENV SQUALL_HOME=/state/squall TMPDIR=/state
USER 65532:65532
WORKDIR /state
ENTRYPOINT ["/squall"]
