package stdio

import (
	"errors"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"

	"github.com/towpath-mcp/towpath/internal/batchfile"
)

// A processTree is a Job Object. Windows also ends it if this process dies.
type processTree struct {
	mu  sync.Mutex
	job windows.Handle // 0 once released
}

func startTree(cmd *exec.Cmd) (*processTree, error) {
	// Suspended, so that it starts nothing before it is in the job.
	cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.CREATE_SUSPENDED | windows.CREATE_NO_WINDOW}
	if batchfile.Is(cmd.Path) {
		line, err := batchfile.CommandLine(cmd.Path, cmd.Args[1:])
		if err != nil {
			return nil, err
		}
		system, err := windows.GetSystemDirectory()
		if err != nil {
			return nil, err
		}
		cmd.Path, cmd.SysProcAttr.CmdLine = filepath.Join(system, "cmd.exe"), line
	}
	job, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return nil, err
	}
	t := &processTree{job: job}
	if err = cmd.Start(); err == nil {
		if err = t.adopt(uint32(cmd.Process.Pid)); err == nil {
			return t, nil
		}
		err = errors.Join(err, cmd.Process.Kill(), cmd.Process.Release())
	}
	t.release()
	return nil, err
}

// adopt puts a suspended process in the job, and lets it run.
func (t *processTree) adopt(pid uint32) error {
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
	_, err := windows.SetInformationJobObject(t.job, windows.JobObjectExtendedLimitInformation,
		uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits)))
	if err != nil {
		return err
	}
	child, err := windows.OpenProcess(windows.PROCESS_SET_QUOTA|windows.PROCESS_TERMINATE, false, pid)
	if err != nil {
		return err
	}
	defer windows.Close(child)
	if err := windows.AssignProcessToJobObject(t.job, child); err != nil {
		return err
	}
	return resumeProcess(pid)
}

// resumeProcess has to look for the first thread, whose handle os/exec does not keep.
func resumeProcess(pid uint32) error {
	threads, err := windows.CreateToolhelp32Snapshot(windows.TH32CS_SNAPTHREAD, 0)
	if err != nil {
		return err
	}
	defer windows.Close(threads)
	entry := windows.ThreadEntry32{Size: uint32(unsafe.Sizeof(windows.ThreadEntry32{}))}
	err = windows.Thread32First(threads, &entry)
	for err == nil && entry.OwnerProcessID != pid {
		err = windows.Thread32Next(threads, &entry)
	}
	if err != nil {
		return err
	}
	thread, err := windows.OpenThread(windows.THREAD_SUSPEND_RESUME, false, entry.ThreadID)
	if err != nil {
		return err
	}
	defer windows.Close(thread)
	_, err = windows.ResumeThread(thread)
	return err
}

// terminate is kill, since Windows has no gentler way to end a program without a window.
func (t *processTree) terminate() { t.kill() }

func (t *processTree) kill() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.job != 0 {
		_ = windows.TerminateJobObject(t.job, 1) // release ends it too
	}
}

func (t *processTree) release() {
	t.mu.Lock()
	defer t.mu.Unlock()
	_ = windows.CloseHandle(t.job) // the handle is valid
	t.job = 0
}
