ARG BASE
FROM $BASE AS build
ARG VERSION
LABEL landfall.stage=build
COPY root/ /
COPY bin/ /usr/bin/
COPY install /
RUN /install "$VERSION" && rm /install

# One layer, without the binaries that were packed into images.
FROM scratch
COPY --from=build / /
ENV container=docker
STOPSIGNAL SIGRTMIN+3
ENTRYPOINT ["/usr/local/bin/entrypoint", "/sbin/init"]
