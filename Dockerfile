FROM rust:1.95-slim-bookworm AS build
ARG TARGETARCH
WORKDIR /src
COPY . .
# The caches keep the dependencies from one build to the next.
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    deploy/image/files "$TARGETARCH" /image

# deploy/image/build, which needs no Docker engine, puts a directory in the place of this stage.
FROM scratch AS files
COPY --from=build /image /

FROM scratch
COPY --from=files / /
ENV PATH=/usr/local/bin
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/tgsync"]
