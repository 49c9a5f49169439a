"""Sorts the errors of every library, in this one place, into the codes that the core acts on.

None of them means damage. Only the bytes that a server does send can show that.
"""

import contextlib
import errno
import ftplib
import socket
import ssl
from collections.abc import Iterator

DENIED = errno.EACCES
ABSENT = errno.ENOENT
PASSING = errno.EAGAIN
"""The core tries again until `retry_seconds` have passed."""
NO_SUCH_HOST = errno.EHOSTUNREACH

ADVICE = {
    DENIED: "; check the credentials and their permissions",
    ABSENT: "; create the bucket, or check its name",
    NO_SUCH_HOST: "; check the host's name",
    errno.EINVAL: "; check the URL and storage_options",
    errno.ENOSPC: "; free some space and try again",
    errno.EROFS: "; save to a folder or a bucket, and copy that store here",
}

_HTTP = {
    401: DENIED,
    403: DENIED,
    404: ABSENT,
    405: errno.EROFS,
    407: DENIED,
    408: PASSING,
    409: PASSING,  # Two conditional writes have met.
    410: ABSENT,
    425: PASSING,
    429: PASSING,
    499: PASSING,
    501: errno.ENOSYS,
    507: errno.ENOSPC,
}
_FTP = {
    "452": errno.ENOSPC,
    "552": errno.ENOSPC,
    **dict.fromkeys(("530", "532", "550", "553"), DENIED),
}
_S3 = {  # These come with the status 400.
    **dict.fromkeys(("ExpiredToken", "InvalidToken", "TokenRefreshRequired"), DENIED),
    **dict.fromkeys(
        ("BadDigest", "IncompleteBody", "RequestTimeout", "XAmzContentSHA256Mismatch"), PASSING
    ),
}
_REFUSED_LOGINS = (
    "AuthenticationException",
    "BadHostKeyException",
    "ClientAuthenticationError",
    "Credentials",
    "RefreshError",
)
_LASTING = (errno.EDQUOT, errno.EINVAL, errno.ENOSPC, errno.ENOSYS, errno.ENOTDIR, errno.EROFS)
_TRANSPORTS = ("aiohttp", "azure", "botocore", "httpx", "requests")


def code_of(error: BaseException) -> int:
    """Return an errno. The innermost cause that says anything decides: fsspec raises
    FileNotFoundError for any status of HTTP, and s3fs raises EIO for any that it does not know."""
    for cause in reversed([*_causes(error)]):
        if isinstance(cause, FileNotFoundError) and not isinstance(error, FileNotFoundError):
            continue  # A file on this host, such as a certificate.
        if (code := _own_code(cause)) is not None:
            return code
        if isinstance(error, FileNotFoundError) and _is_from_transport(cause):
            return PASSING
    return PASSING


@contextlib.contextmanager
def unless_absent() -> Iterator[None]:
    """Leave the block if the server says that there is no such file."""
    try:
        yield
    except Exception as error:
        if code_of(error) != ABSENT:
            raise


def _causes(error: object) -> Iterator[BaseException]:
    """Not __context__, which may be whatever the program was handling when it began to save."""
    for _ in range(10):
        if not isinstance(error, BaseException):
            return
        yield error
        error = error.__cause__ or getattr(error, "kwargs", {}).get("error")  # That is botocore's.


def _own_code(error: BaseException) -> int | None:
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        if code := _S3.get(response.get("Error", {}).get("Code")):
            return code
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    else:  # Those of the hub, Azure, aiohttp and gcsfs.
        places = (
            (response, "status_code"),
            (error, "status_code"),
            (error, "status"),
            (error, "code"),
        )
        status = next(filter(None, (getattr(owner, name, None) for owner, name in places)), None)
    if isinstance(status, int) and 300 <= status < 600:
        return _HTTP.get(status, PASSING if status >= 500 else errno.EINVAL)

    if isinstance(error, ftplib.error_perm | ftplib.error_temp):
        return _FTP.get(str(error)[:3], PASSING if str(error)[:1] == "4" else errno.ENOSYS)
    if _is_denial(error):
        return DENIED
    if isinstance(error, socket.gaierror):
        return NO_SUCH_HOST if error.errno == socket.EAI_NONAME else PASSING
    if isinstance(error, FileNotFoundError):
        return ABSENT
    if isinstance(error, NotImplementedError):
        return errno.EROFS
    if isinstance(error, OSError) and error.errno in _LASTING:
        return error.errno
    if isinstance(error, MemoryError):
        return errno.ENOMEM
    if isinstance(error, TypeError) and "unexpected keyword argument" in str(error):
        return errno.EINVAL  # s3fs looks at its options only when it makes a request.
    return errno.EINVAL if type(error).__name__ == "ParamValidationError" else None


def _is_denial(error: BaseException) -> bool:
    names = " ".join(each.__name__ for each in type(error).__mro__)
    return (
        isinstance(error, PermissionError | ssl.SSLCertVerificationError)
        or (any(name in names for name in _REFUSED_LOGINS) and not getattr(error, "retryable", 0))
        # The first is all that gcsfs keeps of a 403, and the second is paramiko's.
        or str(error).startswith(("Forbidden: ", "No authentication methods"))
    )


def _is_from_transport(error: BaseException) -> bool:
    return isinstance(error, OSError) or type(error).__module__.startswith(_TRANSPORTS)
