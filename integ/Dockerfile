# Built by `make test-image`: scripts/build-image gathers the context. BASE is always an empty image.
ARG BASE=scratch
FROM $BASE

COPY bin/brupop-simulator /usr/bin/

ARG VERSION
LABEL org.opencontainers.image.version="$VERSION"

ENTRYPOINT ["/usr/bin/brupop-simulator"]
