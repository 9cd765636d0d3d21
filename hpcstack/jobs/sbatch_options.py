"""Reading sbatch's options as sbatch does, with short forms and abbreviations."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

# As getopt has them: `=` takes a value, `?` may, and a letter is the short form. Of Slurm 21.08 to 24.11.
_OPTIONS = """
    A,account= acctg-freq= a,array= batch= bb= bbf= b,begin= D,chdir= cluster= cluster-constraint= M,clusters=
    comment= C,constraint= container= container-id= contiguous S,core-spec= cores-per-socket= cpu-freq=
    cpus-per-gpu= c,cpus-per-task= deadline= delay-boot= d,dependency= m,distribution= e,error= x,exclude=
    exclusive? export= export-file= extra= B,extra-node-info= get-user-env? gid= gpu-bind= gpu-freq= G,gpus=
    gpus-per-node= gpus-per-socket= gpus-per-task= gres= gres-flags= h,help hint= H,hold ignore-pbs i,input=
    J,job-name= kill-on-invalid-dep= L,licenses= mail-type= mail-user= mcs-label= mem= mem-bind= mem-per-cpu=
    mem-per-gpu= mincpus= network= nice? k,no-kill? no-requeue F,nodefile= w,nodelist= N,nodes= n,ntasks=
    ntasks-per-core= ntasks-per-gpu= ntasks-per-node= ntasks-per-socket= oom-kill-step? open-mode= o,output=
    O,overcommit s,oversubscribe parsable p,partition= power= prefer= priority= profile= propagate? q,qos=
    Q,quiet reboot requeue reservation= resv-ports? segment= signal= sockets-per-node= spread-job stepmgr
    switches= tasks-per-node= test-only thread-spec= threads-per-core= t,time= time-min= tmp= tres-bind=
    tres-per-task= uid= usage use-min-nodes v,verbose V,version W,wait wait-all-nodes= wckey= wrap=
"""
_PARSED = re.findall(r"(?:(\w),)?([a-z-]+)([=?]?)", _OPTIONS)
_TAKES = {name: takes for _, name, takes in _PARSED}
_SHORT = {letter: name for letter, name, _ in _PARSED if letter}


class Option(NamedTuple):
    position: int
    """Of the word that it starts in."""
    name: str
    """In full, unless no known option starts so."""
    value: str | None = None
    mistake: str = ""

    @property
    def word(self) -> str:
        return f"--{self.name}" if self.value is None else f"--{self.name}={self.value}"


def parse_options(words: Sequence[str]) -> Iterator[Option]:
    """A value may also follow a space within the word, as in `-C compute`."""
    position = 0
    while (index := position) < len(words):
        position += 1
        for option in _split_word(index, words[index].strip()):
            if option.value is not None or option.mistake or _TAKES.get(option.name) != "=":
                yield option
            elif position < len(words) and not words[position].startswith("-"):
                yield option._replace(value=words[position])
                position += 1
            else:
                yield option._replace(mistake=f"--{option.name} needs a value.")


def _split_word(index: int, word: str) -> Iterator[Option]:
    if found := re.fullmatch(r"--(\w[\w-]*)(?:(?:=|\s+)(.*))?", word, re.DOTALL):
        given, value = found.groups()
        names = [given] if given in _TAKES else [name for name in _TAKES if name.startswith(given)] or [given]
        mistake = f"--{given} may be --{' or --'.join(names)}." if len(names) > 1 else ""
        if not mistake and value is not None and _TAKES.get(names[0]) == "":
            mistake = f"--{names[0]} takes no value."
        yield Option(index, names[0], value, mistake)
    elif not re.match(r"-\w", word):
        yield Option(index, "", mistake=f"{word[:60]!r} is not an option.")
    else:
        for end, letter in enumerate(word[1:], start=2):
            name = _SHORT.get(letter, "")
            if not name:
                yield Option(index, "", mistake=f"sbatch has no option -{letter}.")
                return
            if _TAKES[name]:
                yield Option(index, name, word[end:].strip() or None)
                return
            yield Option(index, name)
