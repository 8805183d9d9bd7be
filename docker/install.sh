#!/bin/sh
# install.sh REQUIREMENT...: makes an image's virtual environment, /opt/penult, from the project in /source.
set -eu
export HOME=/root  # root's files in /cache would keep the image's user from writing there
python -m venv --without-pip /opt/penult
cd /source
/usr/local/bin/python -m pip --python /opt/penult install --no-cache-dir --no-compile --constraint constraints.txt "$@"
cd /opt/penult/lib/python*/site-packages
rm -r /source
find numba pandas pyarrow scipy sklearn matplotlib -type d -name tests -prune -exec rm -r {} +
rm -rf pyarrow/include pyarrow/src plotly/labextension
# The image's user cannot write byte code, and would compile every module at every start.
# A few libraries ship files for other versions of Python, which need not compile.
/opt/penult/bin/python -m compileall -qq . || true
/opt/penult/bin/python -B -c "import matplotlib.figure, numba, pandas, pyarrow.parquet, sklearn.datasets"  # nothing needed is gone
