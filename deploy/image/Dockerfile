# The drivers on any base image. `build` beside this file puts its context together.
ARG BASE
FROM $BASE
USER root

COPY bin/ /usr/local/bin/
COPY kolla/ /usr/local/lib/kuryr/kolla/

# A base that is one of Kolla's keeps its own scripts and accounts. The ids are Kolla's.
# The last line fails if the base's C library is older than the programs need.
RUN set -e; \
    for script in /usr/local/lib/kuryr/kolla/*; do \
        test -e "/usr/local/bin/${script##*/}" || ln -s "$script" /usr/local/bin/; \
    done; \
    ln -sf kuryr-docker /usr/local/bin/kuryr-server; \
    grep -q '^kolla:' /etc/group || echo 'kolla:x:42400:kuryr' >>/etc/group; \
    grep -q '^kuryr:' /etc/group || echo 'kuryr:x:42469:' >>/etc/group; \
    grep -q '^kuryr:' /etc/passwd || echo 'kuryr:x:42469:42469::/var/lib/kuryr:/bin/false' >>/etc/passwd; \
    mkdir -p /etc/kuryr /var/lib/kuryr; \
    kuryr-server --version

# Ahead of the base's path, which may have the Python kuryr-server.
ENV PATH=/usr/local/bin:$PATH
ENTRYPOINT []
CMD ["kolla_start"]
