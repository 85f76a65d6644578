"""Ways to take the CUDA back end off its usual path."""

from gpusvm.backends.cuda import loader, placement
from gpusvm.backends.cuda.rows import layouts
from gpusvm.backends.cuda.streamed_rows import StreamedRows


def plant(folder, file, sound, faulty):
    code = loader._read_file(file)
    assert code.count(sound) == 1
    (folder / file).write_text(code.replace(sound, faulty), encoding="utf-8")
    return folder


def stream_everything(monkeypatch, layout=-1):
    def streamed(device, X, kernel, shift, room, cells):
        return StreamedRows(device, X, kernel, shift, layouts(X, kernel)[layout], 32)

    monkeypatch.setattr(placement, "place_rows", streamed)
    monkeypatch.setattr(placement, "staged", lambda device, X, room, use: use(X))
