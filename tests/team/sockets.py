from contextlib import suppress

import psutil


def listening_hosts(processes):
    """The addresses on which these processes accept connections."""
    hosts = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            listening = [c for c in process.net_connections() if c.status == psutil.CONN_LISTEN]
            hosts |= {connection.laddr.ip.removeprefix("::ffff:") for connection in listening}
    return hosts
