# Built by `make image`: scripts/build-image gathers the context. BASE is always an empty image.
ARG BASE=scratch
FROM $BASE

COPY cacert.pem /etc/ssl/certs/ca-certificates.crt
COPY licenses/ /usr/share/licenses/bottlerocket-update-operator/
COPY bin/brupop-agent bin/brupop-apiserver bin/brupop-controller bin/brupop-linux-agent /usr/bin/

ARG VERSION
LABEL org.opencontainers.image.title="Bottlerocket update operator" \
      org.opencontainers.image.version="$VERSION" \
      org.opencontainers.image.licenses="Apache-2.0 OR MIT"

# No ENTRYPOINT: each pod names its program.
USER 65532:65532
