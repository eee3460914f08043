# From the repository's root: docker build -f deploy/Dockerfile -t watchwright:dev .
# "make image" builds the same image with no container engine. A test in hack/image keeps the two in step.
FROM --platform=$BUILDPLATFORM golang:1.26.8 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -tags kustomize_disable_go_plugin_support -trimpath -buildvcs=false -gcflags all=-dwarf=false \
    -ldflags "-s -w -X main.stamped=$VERSION" -o /watchwright ./cmd/watchwright

FROM scratch
ARG VERSION REVISION
LABEL org.opencontainers.image.title=Watchwright \
      org.opencontainers.image.licenses=Apache-2.0 \
      org.opencontainers.image.version="$VERSION" \
      org.opencontainers.image.revision="$REVISION"
# For hooks and manifests behind HTTPS.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/LICENSE /
COPY --from=build /watchwright /usr/local/bin/
ENV PATH=/usr/local/bin
USER 65532:65532
ENTRYPOINT ["watchwright"]
