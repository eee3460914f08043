# From the repository's root: docker build -f deploy/Dockerfile -t watchwright:dev .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -tags kustomize_disable_go_plugin_support -trimpath -ldflags "-s -w -X main.stamped=$VERSION" -o /watchwright ./cmd/watchwright

FROM scratch
# For hooks and manifests behind HTTPS.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/LICENSE /
COPY --from=build /watchwright /usr/local/bin/
ENV PATH=/usr/local/bin
USER 65532:65532
ENTRYPOINT ["watchwright"]
